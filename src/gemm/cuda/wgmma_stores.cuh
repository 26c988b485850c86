/* How the consumers of the Hopper kernel store y. Each warp has two buffers of one fragment. */
#ifndef OPS_GEMM_CUDA_WGMMA_STORES_CUH
#define OPS_GEMM_CUDA_WGMMA_STORES_CUH

#include "gemm/cuda/ending.cuh"
#include "gemm/cuda/wgmma_ring.cuh"

/* Hands fragments to TMA where it can take them, from a warp's two buffers in turn. */
struct tma_writer : row_writer {
    const CUtensorMap *map; /* null: it cannot */
    int flip;

    DEVICE void write(const device_product &p, const place &at, int64_t start,
                      const packed_fragment &words) {
        if (__builtin_expect(!map, false))
            return row_writer::write(p, at, start, words);
        store_box(at, 0, slab_at<half>(start), [&] { stage_fragment(words, buffer); });
    }

    DEVICE void write(const device_product &p, const place &at, int64_t start, const fragment &v) {
        if (__builtin_expect(!map, false))
            return row_writer::write(p, at, start, v);
        store_words(at, slab_at<float>(start + at.split * p.split_stride), v);
    }

    DEVICE void store_words(const place &at, int slab, const fragment &v) {
        int lane; /* read here, or the addresses would hold registers through every other ending */
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
        int row = lane / 4, pair = lane % 4;
        UNROLLED_FOR (box, 2)
            store_box(at, box * FRAGMENT_COLS / 2, slab, [&] {
                UNROLLED_FOR (i, 8)
                    ((float2 *)(buffer +
                                swizzled(row + i % 2 * 8, i / 2 * 2 + pair / 2)))[pair % 2] = {
                        v[16 * box + 2 * i], v[16 * box + 2 * i + 1]};
            });
    }

    template <typename F>
    DEVICE void store_box(const place &at, int col, int slab, F fill_buffer) {
        buffer += flip, flip = -flip;
        await_store_reads<1>();
        __syncwarp();
        fill_buffer();
        publish_shared();
        __syncwarp();
        if (elect_one())
            tma_store(*map, shared_address(buffer), (int)at.col + col, (int)at.row, slab);
        commit_stores();
    }
};

/* The ending of most calls, in which the tensor cores stand idle as briefly as can be. It has no
 * branch for each fragment, as TMA leaves out what is outside y. Fragments for which the buffers
 * have no room wait in registers, and leave during the next tile's sums. */
template <typename T, int COUNT, int ACROSS>
struct plain_ending {
    static constexpr int BUFFERS = 2, HELD = COUNT > BUFFERS ? COUNT - BUFFERS : 0;

    const CUtensorMap &map;
    char *buffers;
    const schedule *s; /* null if it cannot say `stores_pixels` */
    bool holds = false;
    int row, col, slab; /* of the warp's first fragment */
    packed_fragment words[COUNT];

    DEVICE void store_buffer(uint32_t buffer, uint32_t first_row, int first_col) const {
        if (__builtin_expect(!s || !s->stores_pixels, true))
            return tma_store(map, buffer, first_col, first_row, slab);
        int x = s->by_output[2].peel(first_row), y = s->by_output[1].peel(first_row);
        tma_store_pixels(map, buffer, first_col, x, y, first_row);
    }

    template <int FIRST, int END>
    DEVICE void store() {
        await_store_reads<0>();
        __syncwarp();
        UNROLLED_FOR (i, END - FIRST)
            stage_fragment(words[FIRST + i], buffers + i * FRAGMENT_BYTES);
        publish_shared();
        __syncwarp();
        if (elect_one())
            UNROLLED_FOR (i, END - FIRST)
                store_buffer(shared_address(buffers) + i * FRAGMENT_BYTES,
                             row + (FIRST + i) / ACROSS * WGMMA_ROWS,
                             col + (FIRST + i) % ACROSS * FRAGMENT_COLS);
        commit_stores();
    }

    DEVICE void store_held() {
        if constexpr (HELD > 0)
            if (holds)
                store<BUFFERS, COUNT>();
        holds = false;
    }

    /* The residual arrives in `words` during the sums, in whole rows. */
    template <typename Locate>
    DEVICE void load_residual(const device_product &p, Locate locate) {
        const gpu_matrix &a = p.operand[PRODUCT_RESIDUAL];
        place first = locate(0);
        int row = lane_index() / 8, col = lane_index() % 8 * 8;
        const T *from = (const T *)a.data + p.batch_offset(PRODUCT_RESIDUAL, first.batch) +
                        (first.row + row) * a.row + first.col + col;
        UNROLLED_FOR (f, COUNT)
            UNROLLED_FOR (i, 4) {
                uint32_t *to = words[f] + 4 * i;
                asm volatile("{ .reg .pred inside; setp.ne.b32 inside, %5, 0;\n"
                             "mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; mov.b32 %3, 0;\n"
                             "@inside ld.global.L1::no_allocate.v4.b32 {%0,%1,%2,%3}, [%4]; }"
                             : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                             : "l"(from + (f / ACROSS * WGMMA_ROWS + 4 * i) * a.row +
                                   f % ACROSS * FRAGMENT_COLS),
                               "r"((int)(row + 4 * i < locate(f).rows && col < locate(f).cols))
                             : "memory");
            }
    }

    /* From rows to fragments, through the buffers. */
    DEVICE void arrange_residual() {
        int lane = lane_index();
        await_store_reads<0>();
        UNROLLED_FOR (f, COUNT) {
            char *buffer = buffers + f % BUFFERS * FRAGMENT_BYTES;
            __syncwarp();
            UNROLLED_FOR (i, 4) {
                const uint32_t *from = words[f] + 4 * i;
                *(packet<uint32_t, 4> *)(buffer + swizzled(4 * i + lane / 8, lane % 8)) = {
                    from[0], from[1], from[2], from[3]};
            }
            __syncwarp();
            UNROLLED_FOR (j, 4)
                load_matrices(*(uint32_t(*)[4])(words[f] + 4 * j),
                              shared_address(buffer) + swizzled(lane % 16, 2 * j + lane / 16));
        }
    }

    /* finish(value, the residual's) follows the bias. */
    template <bool RESIDUAL, typename F>
    DEVICE void pack_with_terms(const device_product &p, const float *sums,
                                const uint2 (&biases)[ACROSS], F finish) {
        UNROLLED_FOR (across, ACROSS) {
            float2 bias = convert_columns(p.epilogue.dtype[PRODUCT_BIAS], biases[across]);
            fragment terms;
            spread_columns(bias.x, bias.y, [&](int i, float term) { terms[i] = term; });
            UNROLLED_FOR (strip, COUNT / ACROSS)
                UNROLLED_FOR (i, FRAGMENT_VALUES / 2) {
                    const int f = strip * ACROSS + across;
                    const float *own = sums + f * FRAGMENT_VALUES + 2 * i;
                    float2 other = RESIDUAL ? unpack_pair<T>(words[f][i]) : float2{};
                    words[f][i] =
                        pack_pair<T>(finish(__fadd_rn(own[0], terms[2 * i]), other.x),
                                     finish(__fadd_rn(own[1], terms[2 * i + 1]), other.y));
                }
        }
    }

    /* For the epilogues that has_plain_gate() accepts. */
    template <bool RESIDUAL>
    DEVICE void pack_gated(const device_product &p, const float *sums,
                           const uint2 (&biases)[ACROSS]) {
        const activation &act = p.epilogue.act;
        auto silu = [&](float v, float = 0) { return activate_as<OPS_ACT_SILU, true>(act, v); };
        auto pack = [&](auto finish) { pack_with_terms<RESIDUAL>(p, sums, biases, finish); };
        if constexpr (RESIDUAL)
            p.epilogue.residual_mode == OPS_RESIDUAL_MUL_AFTER
                ? pack([&](float v, float other) { return __fmul_rn(silu(v), other); })
                : pack([&](float v, float other) { return __fadd_rn(silu(v), other); });
        else if (act.kind == OPS_ACT_SILU)
            pack(silu);
        else
            pack([&](float v, float) { return activate_as<OPS_ACT_GELU_TANH>(act, v); });
    }

    template <bool RESIDUAL>
    DEVICE void finish(const device_product &p, const float (&sums)[COUNT * FRAGMENT_VALUES],
                       const uint2 (&biases)[ACROSS], const place &first) {
        const activation &act = p.epilogue.act;
        if constexpr (RESIDUAL)
            arrange_residual();
        if (p.ending == ENDING_ACTIVATED) {
            pack_gated<RESIDUAL>(p, sums, biases);
            return start_stores(p, first);
        }
        if (RESIDUAL || p.column_bias)
            pack_with_terms<RESIDUAL>(p, sums, biases, [](float v, float other) {
                return RESIDUAL ? __fadd_rn(v, other) : v;
            });
        else
            UNROLLED_FOR (f, COUNT)
                pack_fragment<T>(*(const fragment *)(sums + f * FRAGMENT_VALUES), words[f]);
        if (act.kind != OPS_ACT_NONE) {
            uint32_t low = pack_pair<T>(act.low, act.low), high = pack_pair<T>(act.high, act.high);
            UNROLLED_FOR (f, COUNT)
                UNROLLED_FOR (i, FRAGMENT_VALUES / 2)
                    words[f][i] = clamp_pair<T>(words[f][i], low, high);
        }
        start_stores(p, first);
    }

    DEVICE void start_stores(const device_product &p, const place &first) {
        row = (int)first.row, col = (int)first.col,
        slab = slab_at<T>(p.batch_offset(PRODUCT_Y, first.batch));
        store<0, COUNT - HELD>();
        holds = true;
    }
};

#endif
