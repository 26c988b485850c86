#include "tests/solvers.h"

/* Below, at and above every tile height, vector length and panel width. */
static const int edge_rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 25, 49, 73};
static const int edge_cols[] = {1, 3, 4, 7, 8, 9, 15, 16, 17, 24, 25, 33, 48, 63, 64, 65};

TEST(every_tile_edge_is_right) {
    for (int i = 0; i < LENGTH(edge_rows); i++)
        for (int j = 0; j < LENGTH(edge_cols); j++)
            check_exact_case("gemm m=%d n=%d k=%d bias=1 act=relu packed=%d", edge_rows[i],
                             edge_cols[j], random_between(1, 19), (i + j) % 2);
}

TEST(every_transpose_is_right) {
    for (int flags = 0; flags < 8; flags++)
        for (int m = 2; m < 60; m += 35)
            check_exact_case("gemm m=%d n=41 k=53 ta=%d tb=%d y.strides=%s", m, flags & 1,
                             flags >> 1 & 1, flags & 4 ? "1x40" : "44x1");
}

TEST(deep_sums_are_right) {
    static const int depths[] = {127, 256, 257, 515, 1025, 2049};
    for (int i = 0; i < LENGTH(depths); i++)
        for (int packed = 0; packed <= 1; packed++) {
            check_exact_case("gemm m=9 n=21 k=%d beta=2 packed=%d", depths[i], packed);
            check_exact_case("gemm m=3 n=70 k=%d tb=%d packed=%d", depths[i], i % 2, packed);
        }
    check_case("gemm m=80 n=20 k=600 batch=2 ta=1 scale=1 act=silu");
    assert_true(testing_cuda() || solver_has_run("gemm.split_k"));
}

TEST(weights_beyond_the_cache_are_read_at_several_depths_at_once) {
    check_exact_case("gemm m=%d n=1700 k=1301 packed=1", random_between(1, 6));
}

TEST(chunks_of_a_meet_every_panel) {
    check_exact_case("gemm m=97 n=27 k=515 bias=1 act=relu packed=1");
    check_exact_case("gemm m=50 n=33 k=257 ta=1 residual=1");
}

TEST(batches_broadcast) {
    for (int packed = 0; packed <= 1; packed++) {
        check_exact_case("gemm m=5 n=18 k=7 batch=2x3 packed=%d", packed);
        check_exact_case("gemm m=5 n=18 k=7 batch=2x3 b.shape=7x18 packed=%d", packed);
        check_exact_case("gemm m=1 n=18 k=7 batch=2x3 b.shape=2x1x7x18 packed=%d", packed);
        check_exact_case("gemm m=5 n=18 k=7 batch=2x3 a.shape=2x1x5x7 b.shape=3x7x18 "
                         "bias.shape=3x1x18 packed=%d",
                         packed);
    }
}

TEST(any_strides_work) {
    check_exact_case("gemm m=13 n=19 k=11 a.strides=25x2 b.strides=3x40 y.strides=60x3");
    check_exact_case("gemm m=13 n=19 k=11 a.strides=-11x1 b.strides=19x-1 y.strides=-19x-1");
    check_exact_case("gemm m=13 n=19 k=11 a.strides=0x1 b.strides=1x0");
    check_exact_case("gemm m=13 n=19 k=11 a.strides=256x1 b.strides=256x1");
    check_exact_case("gemm m=16 n=32 k=16 a.offset=1 b.offset=3 y.offset=1 bias=1 bias.offset=1");
}

TEST(every_epilogue_is_right) {
    static const char *const acts[] = {"none", "relu", "clamp",      "leaky_relu", "sigmoid",
                                       "tanh", "silu", "hard_swish", "gelu",       "gelu_tanh"};
    for (int i = 0; i < LENGTH(acts); i++)
        for (int strict = 0; strict <= 1; strict++)
            check_case("gemm m=7 n=35 k=9 alpha=1.5 bias=1 act=%s math=%s", acts[i],
                       strict ? "strict" : "default");
    for (int m = 3; m < 20; m += 11) {
        check_exact_case("gemm m=%d n=35 k=9 beta=-2 scale=1 bias=1 residual=1 act=relu", m);
        check_exact_case("gemm m=%d n=35 k=9 residual=1 residual.inplace=1 act=relu", m);
        check_exact_case("gemm m=%d n=35 k=9 residual=1 residual_mode=add_after act=relu", m);
        check_exact_case("gemm m=%d n=35 k=9 residual=1 residual_mode=mul_after act=relu", m);
        check_exact_case("gemm m=%d n=35 k=9 bias.shape=%dx1 scale.shape=() residual.shape=35", m,
                         m);
    }
}

TEST(empty_problems_owe_only_their_epilogue) {
    for (int packed = 0; packed <= 1; packed++) {
        check_exact_case("gemm m=5 n=17 k=0 beta=2 bias=1 packed=%d", packed);
        check_exact_case("gemm m=5 n=17 k=9 alpha=0 bias=1 packed=%d", packed);
        check_exact_case("gemm m=0 n=17 k=9 packed=%d", packed);
        check_exact_case("gemm m=5 n=17 k=9 batch=0 packed=%d", packed);
    }
}

TEST(random_problems_are_right) {
    for (int i = 0; i < 60; i++) {
        int m = random_between(1, i % 3 ? 90 : 8), n = random_between(1, i % 5 ? 130 : 4);
        check_exact_case("gemm m=%d n=%d k=%d batch=%d ta=%d tb=%d packed=%d bias=%d residual=%d "
                         "beta=%d reproducible=%d",
                         m, n, random_between(1, 140), random_between(1, 2), random_between(0, 1),
                         random_between(0, 1), random_between(0, 1), random_between(0, 1),
                         random_between(0, 1), random_between(0, 1), i % 7 == 0);
    }
}
