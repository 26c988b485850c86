/* The multiplier of the fma engine: outer products of a column of x and a column of w.
 *
 * A multiply-add reads three registers from two banks, so it runs at full rate only if one is kept
 * from the instruction before and the other two differ in bank. That holds when each element
 * arrives in the same register at every depth, so both factors lie across the depth:
 *
 *     a stage is [ x: 32 lines | w: 32 lines | a spare one ], and a line is SIDE rows at one depth
 *
 * Registers: 128 sums of a large tile, and two depths of 8 + 16 factors. */
#ifndef OPS_GEMM_CUDA_TRUE_F32_CUH
#define OPS_GEMM_CUDA_TRUE_F32_CUH

#include "gemm/cuda/fragment.cuh"

/* Where a factor's elements lie. Lines are padded, so that a warp which transposes four rows into
 * eight lines meets each bank once. */
template <int SIDE>
struct across_layout {
    static constexpr int LINES = STEP_BYTES / sizeof(float);
    static constexpr int LINE_BYTES = SIDE * sizeof(float) + CHUNK_BYTES;
    static constexpr int FACTOR_BYTES = LINES * LINE_BYTES;
    static constexpr int STAGE_BYTES = 2 * FACTOR_BYTES + LINE_BYTES;

    DEVICE static int offset(int line, int row) {
        return line * LINE_BYTES + row * (int)sizeof(float);
    }
};

template <int SIDE>
struct in_true_f32 : across_layout<SIDE> {
    using element = float;
    using layout = across_layout<SIDE>;
    static constexpr bool ACROSS = true;
    /* A lane has ROWS by COLS sums, in runs of four either way. The warp is 8 lanes by 4 in a large
     * tile, and 4 by 8 in a small one. */
    static constexpr int ROWS = SIDE / 16, COLS = SIDE / 8, RUN = 4;
    static constexpr int LANES_ACROSS = FRAGMENT_COLS / COLS, LANES_DOWN = WARP / LANES_ACROSS;

    /* Shared memory serves a pair of lanes at once if they differ in bit 0 or 1 and read alike. */
    DEVICE static int lane_row(int r) {
        return (lane_index() / (2 * LANES_ACROSS) * 2 + lane_index() / 2 % 2) * RUN +
               r / RUN * LANES_DOWN * RUN + r % RUN;
    }
    DEVICE static int lane_col(int c) {
        return (lane_index() / 4 % (LANES_ACROSS / 2) * 2 + lane_index() % 2) * RUN +
               c / RUN * LANES_ACROSS * RUN + c % RUN;
    }

    DEVICE static void multiply(const device_product &, float (&sums)[ROWS * COLS],
                                const char *stage, int row, int col) {
        const char *x = stage + layout::offset(0, row + lane_row(0));
        const char *w = stage + layout::FACTOR_BYTES + layout::offset(0, col + lane_col(0));
        float a[2][ROWS / RUN][RUN], b[2][COLS / RUN][RUN];
        auto load = [&](int set, int line) {
            UNROLLED_FOR (i, ROWS / RUN)
                load_floats((const float *)(x + line * layout::LINE_BYTES) + LANES_DOWN * RUN * i,
                            a[set][i]);
            UNROLLED_FOR (i, COLS / RUN)
                load_floats((const float *)(w + line * layout::LINE_BYTES) + LANES_ACROSS * RUN * i,
                            b[set][i]);
        };
        load(0, 0);
        /* With more depths at once, the compiler moves a large tile's sums between banks. */
#pragma unroll(ROWS > RUN ? 1 : 8)
        for (int line = 0; line < layout::LINES; line += 2)
            UNROLLED_FOR (set, 2) {
                load(1 - set, line + set + 1);
                UNROLLED_FOR (c, COLS)
                    UNROLLED_FOR (i, ROWS) {
                        int r = c % 2 ? ROWS - 1 - i : i;
                        float &sum = sums[r * COLS + c];
                        sum = fmaf(a[set][r / RUN][r % RUN], b[set][c / RUN][c % RUN], sum);
                    }
            }
    }

    /* Turns a warp's sums into fragments, through its own part of `scratch`. */
    DEVICE static void arrange(float (&sums)[ROWS * COLS], char *scratch) {
        float *own = (float *)scratch + threadIdx.x / WARP * (WARP * ROWS * COLS);
        auto at = [&](int row, int col) { return own + row * FRAGMENT_COLS + (col ^ row % 4 * 8); };
        UNROLLED_FOR (r, ROWS)
            UNROLLED_FOR (c, COLS) /* wider stores would tie the sums to the banks of w */
                *(volatile float *)at(lane_row(r), lane_col(c)) = sums[r * COLS + c];
        __syncwarp();
        UNROLLED_FOR (r, ROWS * COLS / (FRAGMENT_VALUES / 2))
            UNROLLED_FOR (j, 8)
                load_floats(at(lane_index() / 4 + 8 * r, lane_index() % 4 * 2 + 8 * j),
                            *(float(*)[2])(sums + r / 2 * FRAGMENT_VALUES + 4 * j + r % 2 * 2));
    }
};

#endif
