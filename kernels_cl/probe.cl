// A device counts as working once it has built and run this.

__kernel void probe(__global int *numbers) { numbers[get_global_id(0)] *= get_global_id(0); }
