/* Any CPU. The product of an unsigned and a signed byte fits 16 bits. */
#ifndef OPS_SIMD_INTEGER_PORTABLE_H
#define OPS_SIMD_INTEGER_PORTABLE_H

typedef int16_t dot_input;
enum { DOT_TERMS = 2, DOT_IS_SIGNED = 0 };
#define DOT_CYCLES 2.0

SIMD_INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu){from[0], from[1], from[2], from[3]};
}

SIMD_INLINE void vf_store_bytes(uint8_t *to, const vf x[BYTE_VECTORS], uint8_t add) {
    UNROLLED_FOR (v, BYTE_VECTORS) {
        /* Adding this leaves no bits for a fraction, and the integer in the lowest ones. */
        vu whole =
            (vu)(x[v] + 0x1.8p23F) & (vu)(x[v] == x[v]); /* NOLINT(misc-redundant-expression) */
        UNROLLED_FOR (i, LANES)
            to[v * LANES + i] = (uint8_t)(whole[i] + add);
    }
}

SIMD_INLINE void widen_16_bytes(void *to, bytes16 x) {
    typedef int16_t shorts16 __attribute__((vector_size(32)));
    shorts16 wide = __builtin_convertvector(x, shorts16);
    memcpy(to, &wide, sizeof wide);
}

SIMD_INLINE vu add_pair_products(vu sum, vu x, vu w) {
    return sum + (vu)(((vbits)(x << 16) >> 16) * ((vbits)(w << 16) >> 16)) +
           (vu)(((vbits)x >> 16) * ((vbits)w >> 16));
}

SIMD_INLINE vu dot_load(const int8_t *from) {
    int8_t narrow __attribute__((vector_size(LANES * DOT_TERMS)));
    memcpy(&narrow, from, sizeof narrow);
    return (vu) __builtin_convertvector(narrow, vshorts);
}

SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
    vu products = (vu)((vshorts)x * (vshorts)w);
    return sum + (vu)((vbits)(products << 16) >> 16) + (vu)((vbits)products >> 16);
}

#endif
