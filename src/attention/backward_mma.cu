/* Backward attention with the mma.sync of sm_80 and later. */
#include "attention/backward_tiles.cuh"

namespace {

struct warp_unit {
    static constexpr bool TAKES_MASK = true;
    /* Up to a width of 128, these fit the 99 KiB of the smallest such GPUs. */
    template <side OWN, int WIDTH>
    using tiles = tiling<OWN, WIDTH, 64, WIDTH == 64 ? 64 : 32, WIDTH == 256 ? 1 : 2>;
    static constexpr double PER_COLUMN = 0.0018, PER_WEIGHT = 0.2;

    template <typename T, typename Tiling>
    static DEVICE void start_scores(float (&scores)[Tiling::STREAMED / 2], uint32_t own,
                                    int warp_row, uint32_t streamed) {
        UNROLLED_FOR (i, Tiling::STREAMED / 2)
            scores[i] = 0;
        add_scores<T, Tiling::WIDTH, Tiling::OWN_ROWS>(scores, own, warp_row, streamed);
    }

    template <typename T, typename Tiling>
    static DEVICE void start_sums(float (&sums)[Tiling::COLUMNS / 2],
                                  const uint32_t (&factors)[Tiling::STREAMED / STEP][4],
                                  uint32_t streamed) {
        add_weighted_rows<T>(sums, factors, streamed);
    }

    /* The products have ended when they return, and read shared memory as any load does. */
    template <int PENDING, int N>
    static DEVICE void await(float (&)[N]) {}
    static DEVICE void publish() {}
};

using self = tile_solver<warp_unit>;

} // namespace

const solver attention_backward_cuda_mma = {"attention.backward_cuda_mma", self::refuse,
                                            self::propose, self::run};
