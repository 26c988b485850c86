/* Stores past the caches on x86-64. */
#ifndef OPS_SIMD_X86_STREAMS_H
#define OPS_SIMD_X86_STREAMS_H

/* These keep their order. A compiler would mix the pieces of several cache lines, and a line that
 * leaves the core before it is complete halves the speed. */
SIMD_INLINE void stream_16_bytes(void *to, __m128 x) {
    __asm__ volatile("vmovntps %1, %0" : "=m"(*(__m128 *)to) : "x"(x));
}

SIMD_INLINE void stream_fence(void) {
    _mm_sfence();
}

#endif
