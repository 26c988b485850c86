/* Backward attention with Hopper's wgmma. The products run while the warps go on, so the weights
 * are formed during dy . v^T, and ds during the sums of dv. */
#include "attention/backward_tiles.cuh"
#include "cuda/hopper.cuh"

namespace {

/* A mask's addresses take registers that the other calls cannot spare. */
template <bool MASKED>
struct warpgroup_unit {
    static constexpr bool TAKES_MASK = MASKED;
    /* As many blocks of one team as the registers allow: they drift apart, so that one's weights
     * meet another's products. At a width of 128, dk and dv gain more from two teams that share
     * each streamed tile. */
    template <side OWN, int WIDTH>
    using tiles = tiling<OWN, WIDTH, (OWN == KEY_SIDE && WIDTH == 128 ? 2 : 1) * TEAM_ROWS, 64,
                         WIDTH == 64                         ? (OWN == KEY_SIDE ? 3 : 4) - MASKED
                         : WIDTH == 128 && OWN == QUERY_SIDE ? 2
                                                             : 1>;
    static constexpr double PER_COLUMN = 0.00085, PER_WEIGHT = MASKED ? 0.2 : 0.03;

    template <typename T, typename Tiling>
    static DEVICE void start_scores(float (&scores)[Tiling::STREAMED / 2], uint32_t own,
                                    int warp_row, uint32_t streamed) {
        uint64_t a = matrix_descriptor(own + warp_row / TEAM_ROWS * TEAM_ROWS * PANEL_ROW);
        uint64_t b = matrix_descriptor(streamed);
        wgmma_begin();
        UNROLLED_FOR (step, Tiling::WIDTH / STEP)
            wgmma<T, Tiling::STREAMED>(scores, a + along_rows(step, Tiling::OWN_ROWS),
                                       b + along_rows(step, Tiling::STREAMED), step > 0);
        wgmma_commit();
    }

    template <typename T, typename Tiling>
    static DEVICE void start_sums(float (&sums)[Tiling::COLUMNS / 2],
                                  uint32_t (&factors)[Tiling::STREAMED / STEP][4],
                                  uint32_t streamed) {
        uint64_t b = matrix_descriptor(streamed, Tiling::STREAMED * PANEL_ROW);
        UNROLLED_FOR (i, Tiling::STREAMED / 4)
            asm volatile("" : "+r"(factors[i / 4][i % 4])::"memory");
        pin_registers(sums);
        wgmma_begin();
        UNROLLED_FOR (step, Tiling::STREAMED / STEP)
            wgmma<T, Tiling::COLUMNS, true>(sums, factors[step], b + step * STEP * PANEL_ROW / 16,
                                            true);
        wgmma_commit();
    }

    template <int PENDING, int N>
    static DEVICE void await(float (&result)[N]) {
        wgmma_await<PENDING>();
        pin_registers(result);
    }

    static DEVICE void publish() {
        publish_shared();
    }
};

using plain = tile_solver<warpgroup_unit<false>>;
using masked = tile_solver<warpgroup_unit<true>>;

bool has_mask(const void *problem) {
    return has_operand((const attention_problem *)problem, ATTENTION_MASK);
}

const char *refuse(const request *r) {
    return is_hopper(r->machine) ? plain::refuse(r) : "it needs a Hopper GPU";
}

void propose(const request *r, offers *to) {
    (has_mask(r->problem) ? masked::propose : plain::propose)(r, to);
}

ops_status run(const launch *l) {
    return has_mask(l->problem) ? masked::run(l) : plain::run(l);
}

} // namespace

const solver attention_backward_cuda_wgmma = {"attention.backward_cuda_wgmma", refuse, propose,
                                              run};
