// A device counts as working once it has built and run this. It uses `long`, which the embedded
// profile need not have, and on which all other kernels depend.

__kernel void probe(__global long *numbers) {
    for (int i = 0; i < 4; i++) numbers[i] *= numbers[i];
}
