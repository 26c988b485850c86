/* Partial loads and stores through the stack, for instruction sets without masks. */
#ifndef OPS_SIMD_STAGED_TAIL_H
#define OPS_SIMD_STAGED_TAIL_H

SIMD_INLINE vf vf_load_n(const float *from, int count) {
    float lanes[LANES] = {0};
    for (int i = 0; i < LANES && i < count; i++)
        lanes[i] = from[i];
    return vf_load(lanes);
}

SIMD_INLINE void vf_store_n(float *to, vf x, int count) {
    float lanes[LANES];
    vf_store(lanes, x);
    for (int i = 0; i < LANES && i < count; i++)
        to[i] = lanes[i];
}

#endif
