/* Partial loads and stores through the stack, for instruction sets without masks. They are not
 * inlined, which would triple the time that the kernels take to compile. */
#ifndef OPS_SIMD_STAGED_TAIL_H
#define OPS_SIMD_STAGED_TAIL_H

static __attribute__((noinline, unused)) vf vf_load_n(const float *from, int count) {
    float lanes[LANES] = {0};
    for (int i = 0; i < LANES && i < count; i++)
        lanes[i] = from[i];
    return vf_load(lanes);
}

static __attribute__((noinline, unused)) void vf_store_n(float *to, vf x, int count) {
    float lanes[LANES];
    vf_store(lanes, x);
    for (int i = 0; i < LANES && i < count; i++)
        to[i] = lanes[i];
}

#endif
