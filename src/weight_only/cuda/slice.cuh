/* One warp's product of a slice of 32 depths, from quantized weights, on tensor cores.
 *
 * The weights are mma()'s first factor and x its second, so a tile is 16 columns of y by 8 rows.
 * Lane l, with g = l / 4 and t = l % 4, has depths 8t to 8t + 7 of two columns, and of
 * row g. Both factors take them in pairs (j, j + 4), which is how masks find them in a word.
 *
 * A weight less its zero point is a small integer, and exact in 16 bits. The scale multiplies the
 * slice's f32 sum, so nothing is rounded to the activations' type. */
#ifndef OPS_WEIGHT_ONLY_CUDA_SLICE_CUH
#define OPS_WEIGHT_ONLY_CUDA_SLICE_CUH

#include "cuda/mma.cuh"

constexpr int TILE_COLS = 16, TILE_ROWS = 8, PAIRS = 4;

/* An f32 activation is the exact sum of three bf16 terms. */
template <typename T>
using factor_type = std::conditional_t<std::is_same_v<T, float>, bfloat, T>;
template <typename T>
constexpr int TERMS = std::is_same_v<T, float> ? 3 : 1;

template <typename T>
struct x_fragment {
    uint32_t pairs[TERMS<T>][PAIRS];

    /* From the lane's 8 elements, in one chunk of 16 bytes or two. */
    DEVICE void split(const uint4 (&chunks)[sizeof(T) / 2]) {
        constexpr uint32_t LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632;
        if constexpr (TERMS<T> == 1) {
            uint4 x = chunks[0];
            pairs[0][0] = __byte_perm(x.x, x.z, LOW_HALVES);
            pairs[0][1] = __byte_perm(x.x, x.z, HIGH_HALVES);
            pairs[0][2] = __byte_perm(x.y, x.w, LOW_HALVES);
            pairs[0][3] = __byte_perm(x.y, x.w, HIGH_HALVES);
        } else {
            float x[2][PAIRS];
            memcpy(x, chunks, sizeof x);
            UNROLLED_FOR (term, TERMS<T>)
                UNROLLED_FOR (j, PAIRS) {
                    pairs[term][j] = __byte_perm(__float_as_uint(x[0][j]), __float_as_uint(x[1][j]),
                                                 HIGH_HALVES);
                    x[0][j] = below_high_half(x[0][j]), x[1][j] = below_high_half(x[1][j]);
                }
        }
    }

    static DEVICE float below_high_half(float x) {
        float high = __uint_as_float(x == x ? __float_as_uint(x) & 0xffff0000 : 0);
        return x == high ? 0 : x - high; /* an infinity leaves nothing, and NaN itself */
    }
};

template <typename Element>
DEVICE const Element *in_shared(uint32_t address) {
    return (const Element *)__cvta_shared_to_generic(address);
}

/* __byte_perm(), which would mask a selector that is not constant. */
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

template <typename F>
using pair_of = std::conditional_t<std::is_same_v<F, half>, half2, __nv_bfloat162>;

template <typename F>
DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) {
    pair_of<F> difference = __hsub2(*(const pair_of<F> *)&a, *(const pair_of<F> *)&b);
    return *(const uint32_t *)&difference;
}

template <typename F>
DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    pair_of<F> product = __hmul2(*(const pair_of<F> *)&a, *(const pair_of<F> *)&b);
    return *(const uint32_t *)&product;
}

/* One half of a word in both. Arithmetic on pairs takes that for nothing. */
DEVICE uint32_t both_halves(uint32_t word, int which) {
    half2 pair = *(const half2 *)&word;
    pair = which ? __high2half2(pair) : __low2half2(pair);
    return *(const uint32_t *)&pair;
}

/* Turns the integers in the low bits of both halves of a word into floats, plus a constant. It puts
 * them at the end of the significand of a number whose last place is 1. */
template <typename F, int BITS>
struct integer_decoder {
    static constexpr uint32_t BOTH = 0x10001;
    static constexpr uint32_t FLOAT_BASE = (std::is_same_v<F, half> ? 0x6400 : 0x4300) * BOTH;
    /* bf16 has room for 7 bits. The eighth doubles its exponent, and is then subtracted. */
    static constexpr bool IN_TWO_PARTS = BITS == 8 && std::is_same_v<F, bfloat>;
    uint32_t flips;

    DEVICE integer_decoder(bool is_signed)
        : flips(FLOAT_BASE | (is_signed != IN_TWO_PARTS ? BOTH << (BITS - 1) : 0)) {}

    DEVICE uint32_t operator()(uint32_t word) const {
        if constexpr (IN_TWO_PARTS)
            return subtract_pairs<F>(mask(word, 0x7f, FLOAT_BASE), mask(word, 0x80, flips));
        else
            return mask(word, (1 << BITS) - 1, flips);
    }

    /* (word & kept) ^ flipped, which the compiler would split if both were constants. */
    static DEVICE uint32_t mask(uint32_t word, uint32_t kept, uint32_t flipped) {
        asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(kept * BOTH), "r"(flipped));
        return word;
    }
};

/* The lane's weights of one column, less their zero point. */
template <typename F, int BITS>
DEVICE void decode_column(packet<uint32_t, BITS / 4> words, integer_decoder<F, BITS> decode,
                          uint32_t zero, uint32_t (&pairs)[PAIRS]) {
    UNROLLED_FOR (j, PAIRS) {
        uint32_t both = BITS == 4 ? words.at[0] >> 4 * j
                                  : __byte_perm(words.at[0], words.at[BITS / 8], 0x400 + 0x101 * j);
        pairs[j] = subtract_pairs<F>(decode(both), zero);
    }
}

/* Adds one tile of a slice to the sums. */
template <typename T>
DEVICE void add_tile(float (&sums)[4], const uint32_t (&w)[2][PAIRS], float2 scales,
                     const x_fragment<T> &x) {
    float unscaled[4] = {};
    UNROLLED_FOR (i, TERMS<T>)
        UNROLLED_FOR (step, PAIRS / 2) {
            const uint32_t *b = &x.pairs[TERMS<T> - 1 - i][2 * step]; /* the small terms first */
            mma<factor_type<T>>(
                unscaled, {w[0][2 * step], w[1][2 * step], w[0][2 * step + 1], w[1][2 * step + 1]},
                b[0], b[1]);
        }
    UNROLLED_FOR (i, 4)
        sums[i] = fmaf(unscaled[i], i < 2 ? scales.x : scales.y, sums[i]);
}

#endif
