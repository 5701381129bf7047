// A device counts as working once it has built and run this. It uses `long`, which the embedded
// profile need not have, and on which all other kernels depend.
//
// numbers[4] gets their address, which on most CPUs is the host's.
// With ASKS_PROCESSOR, numbers[0] gets the sum of the vector widths at which the processor has dot
// products of bytes. Packaged drivers compile for an older processor, so no macro tells of VNNI.

__kernel void probe(__global long *numbers) {
    for (int i = 0; i < 4; i++) numbers[i] *= numbers[i];
    numbers[4] = (long)numbers;
#if defined(ASKS_PROCESSOR) && defined(__AVX2__) && __clang_major__ >= 14
    int a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(0));
#ifdef __AVX512BW__
    if (c >> 11 & 1) numbers[0] += 16;
#endif
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(1));
    if (a >> 4 & 1) numbers[0] += 8;
#elif defined(ASKS_PROCESSOR) && defined(__ARM_FEATURE_DOTPROD)
    numbers[0] = 4;
#endif
}
