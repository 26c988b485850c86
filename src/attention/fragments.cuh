/* The softmax and the output of a warp's 16 queries, in the registers of tensor-core products.
 *
 * Of a matrix of scores or sums, element i of a lane is in row lane / 4 + 8 * half_of(i), and in
 * column 2 * (lane % 4) + column_of(i). */
#ifndef OPS_ATTENTION_FRAGMENTS_CUH
#define OPS_ATTENTION_FRAGMENTS_CUH

#include "attention/job.cuh"
#include "cuda/mma.cuh"

constexpr int WARP_QUERIES = 16;
constexpr int STEP = 16;       /* the depth of one product */
constexpr int CHUNK = 8;       /* elements in 16 bytes */
constexpr int PANEL = 64;      /* columns of a swizzled() tile; a wider matrix is several... */
constexpr int PANEL_ROW = 128; /* ...with rows of so many bytes */
constexpr float LOG2_E = 1.4426950408889634F, LN_2 = 0.6931471805599453F;

DEVICE int lane_id() {
    return threadIdx.x % WARP;
}

/* Tells the compiler that a whole warp has one value. */
DEVICE int uniform(int value) {
    return __shfl_sync(WHOLE_WARP, value, 0);
}

DEVICE constexpr int half_of(int i) {
    return i / 2 % 2;
}

DEVICE constexpr int column_of(int i) {
    return i / 4 * 8 + i % 2;
}

DEVICE int lane_row(int half) {
    return lane_id() / 4 + 8 * half;
}

DEVICE int lane_column() {
    return 2 * (lane_id() % 4);
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Hides, in each of the lane's rows, the keys from its limit on. */
template <int N>
DEVICE void hide_keys(float (&scores)[N], const int (&limits)[2], int first_key) {
    first_key += lane_column();
    UNROLLED_FOR (i, N)
        if (column_of(i) >= limits[half_of(i)] - first_key)
            scores[i] = -INFINITY;
}

/* A softmax over one block of keys after another, in powers of two. */
struct running_softmax {
    float largest[2] = {-FLT_MAX, -FLT_MAX};
    float total[2] = {}; /* of this lane's keys, until finish() */
    float shrink[2];

    /* Turns scores into exp2(factor * score - largest), for a positive factor. */
    template <int N>
    DEVICE void weigh(float (&scores)[N], float factor) {
        float top[2] = {scores[0], scores[2]};
        UNROLLED_FOR (i, N)
            top[half_of(i)] = fmaxf(top[half_of(i)], scores[i]);
        UNROLLED_FOR (h, 2) {
            top[h] = fmaxf(top[h], __shfl_xor_sync(WHOLE_WARP, top[h], 1));
            top[h] = fmaxf(top[h], __shfl_xor_sync(WHOLE_WARP, top[h], 2));
            top[h] = fmaxf(top[h] * factor, largest[h]);
            shrink[h] = fast_exp2(largest[h] - top[h]);
            largest[h] = top[h];
            total[h] *= shrink[h];
        }
        UNROLLED_FOR (i, N) {
            scores[i] = fast_exp2(fmaf(scores[i], factor, -largest[half_of(i)]));
            total[half_of(i)] += scores[i];
        }
    }

    /* Brings earlier sums to the scale of the last weights. */
    template <int N>
    DEVICE void rescale(float (&sums)[N]) const {
        UNROLLED_FOR (i, N)
            sums[i] *= shrink[half_of(i)];
    }

    DEVICE void finish() {
        UNROLLED_FOR (h, 2) {
            total[h] += __shfl_xor_sync(WHOLE_WARP, total[h], 1);
            total[h] += __shfl_xor_sync(WHOLE_WARP, total[h], 2);
        }
    }

    DEVICE float2 statistic(int half) const {
        /* The lowest exponent also stands for the scores that are too low to have one. */
        return {largest[half] == -FLT_MAX ? -FLT_MAX : largest[half] * LN_2, total[half]};
    }
};

/* Weights as the first factor of the next product. */
template <typename T, int N>
DEVICE void pack_weights(uint32_t (&packed)[N / 8][4], const float (&weights)[N]) {
    UNROLLED_FOR (i, N / 2)
        packed[i / 4][i % 4] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
}

/* The offset of a row's 16-byte chunk in a matrix of so many rows. */
template <int ROWS>
DEVICE uint32_t chunk_place(int row, int chunk) {
    return chunk / 8 * ROWS * PANEL_ROW + swizzled(row, chunk % 8);
}

/* How far a wgmma descriptor moves for some steps along the rows of such a matrix. */
DEVICE constexpr int along_rows(int steps, int rows) {
    return (steps / (PANEL / STEP) * rows * PANEL_ROW + steps % (PANEL / STEP) * STEP * 2) / 16;
}

/* With mma.sync: scores += (the 16 rows of `a` from `first_row` on) . b^T */
template <typename T, int WIDTH, int A_ROWS, int N>
DEVICE void add_scores(float (&scores)[N], uint32_t a, int first_row, uint32_t b) {
    int lane = lane_id();
    UNROLLED_FOR (step, WIDTH / STEP) {
        uint32_t left[4], right[4];
        load_matrices(left, a + chunk_place<A_ROWS>(first_row + lane % 16, 2 * step + lane / 16));
        UNROLLED_FOR (j, 2 * N / STEP) {
            load_matrices(right, b + chunk_place<2 * N>(j * STEP + lane % 8 + lane / 16 * 8,
                                                        2 * step + lane / 8 % 2));
            mma<T>((float(&)[4])scores[8 * j], left, right[0], right[1]);
            mma<T>((float(&)[4])scores[8 * j + 4], left, right[2], right[3]);
        }
    }
}

/* With mma.sync: sums += weights . b */
template <typename T, int N, int STEPS>
DEVICE void add_weighted_rows(float (&sums)[N], const uint32_t (&weights)[STEPS][4], uint32_t b) {
    int lane = lane_id();
    UNROLLED_FOR (step, STEPS)
        UNROLLED_FOR (j, 2 * N / STEP) {
            uint32_t right[4];
            load_matrices_transposed(
                right, b + chunk_place<STEPS * STEP>(step * STEP + lane % 16, 2 * j + lane / 16));
            mma<T>((float(&)[4])sums[8 * j], weights[step], right[0], right[1]);
            mma<T>((float(&)[4])sums[8 * j + 4], weights[step], right[2], right[3]);
        }
}

/* Stores y and lse for the first `rows` of a warp's queries, which query_of(row) names. y passes
 * through the warp's own 16 rows of a panel, so that it leaves in whole lines. */
template <typename T, int N, typename QueryOf>
DEVICE void store_results(const attention_job &job, const running_softmax &softmax,
                          const float (&sums)[N], char *staging, int rows, QueryOf query_of) {
    constexpr int CHUNKS = PANEL / CHUNK, PASSES = WARP_QUERIES * CHUNKS / WARP;
    float share[2];
    UNROLLED_FOR (h, 2) {
        share[h] = softmax.total[h] == 0 ? 0 : __fdividef(1, softmax.total[h]);
        if (lane_column() == 0 && lane_row(h) < rows)
            job.store_lse(query_of(lane_row(h)), softmax.statistic(h));
    }
    int chunk = lane_id() % CHUNKS;
    UNROLLED_FOR (panel, 2 * N / PANEL) {
        UNROLLED_FOR (pair, PANEL / 4) {
            int i = panel * PANEL / 2 + 2 * pair, h = half_of(i);
            *(uint32_t *)(staging + swizzled(lane_row(h), pair / 2) + lane_column() * sizeof(T)) =
                share[h] == 0 ? 0 : pack_pair<T>(sums[i] * share[h], sums[i + 1] * share[h]);
        }
        __syncwarp();
        UNROLLED_FOR (pass, PASSES) {
            int row = pass * (WARP / CHUNKS) + lane_id() / CHUNKS,
                column = panel * PANEL + chunk * CHUNK;
            if (row < rows && column < job.p.v_dim)
                *(uint4 *)(job.row<T>(ATTENTION_Y, query_of(row)) + column) =
                    *(const uint4 *)(staging + swizzled(row, chunk));
        }
        __syncwarp();
    }
}

/* The width that kernels pad q, k and v to. */
inline int padded_width(const attention_problem *p) {
    int64_t width = max64(p->dim, p->v_dim);
    return width <= 64 ? 64 : width <= 128 ? 128 : 256;
}

/* Calls f(zero of the element type, the padded width as a constant). */
template <typename F>
ops_status with_head_shape(const attention_problem *p, F f) {
    auto with_width = [&](auto zero) {
        int width = padded_width(p);
        return width == 64    ? f(zero, std::integral_constant<int, 64>())
               : width == 128 ? f(zero, std::integral_constant<int, 128>())
                              : f(zero, std::integral_constant<int, 256>());
    };
    return p->layout[ATTENTION_Q].dtype == OPS_F16 ? with_width(half()) : with_width(bfloat());
}

#endif
