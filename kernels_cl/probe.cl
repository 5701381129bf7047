// A device counts as working once it has built and run this.

__kernel void probe(__global int *numbers) {
    for (int i = 0; i < 4; i++) numbers[i] *= i;
}
