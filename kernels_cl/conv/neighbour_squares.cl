// The sum of squares over neighbouring channels of a dense channels-last image, for LRN.

__kernel void KERNEL(__global const X_STORED *x, int x_offset, int pixel_count, int channels,
                     int before, int after CHAIN_PARAMETERS) {
    const int vectors = (channels + W - 1) / W;
    CHAIN_BEGIN(0);
    FOR_EACH_ITEM(item, pixel_count * vectors) {
        const int pixel = item / vectors, channel = item % vectors * W;
        __global const X_STORED *line = x + x_offset + pixel * channels;
        X_VECTOR total = 0;
        for (int first = channel - before; first <= channel + after; first++) {
            X_VECTOR value;
            if (first >= 0 && first + W <= channels) {
                value = X_LOAD(line + first, 1, W);
            } else {
                X_TYPE lanes[W];
                NO_UNROLL for (int lane = 0; lane < W; lane++) {
                    const int neighbour = first + lane;
                    const bool exists = neighbour >= 0 && neighbour < channels;
                    lanes[lane] = exists ? X_GET(line, neighbour) : 0;
                }
                value = VLOAD(lanes);
            }
            total = MULADD(value, value, total);
        }
        CHAIN_STORE(total, pixel, channel, min(W, channels - channel));
    }
}
