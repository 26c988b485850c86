/* GEMM and convolution on f16 and bf16 tensors, alone and beside f32 ones. */
#include "tests/solvers.h"

static const char *const halves[] = {"f16", "bf16"};

static const char *const products[] = {
    "gemm m=13 n=35 k=19 bias=1 act=relu",
    "gemm m=7 n=16 k=21 batch=2 ta=1 bias=1 residual=1",
    "gemm m=80 n=48 k=300 bias=1 act=clamp",
    "gemm m=11 n=41 k=21 ta=1 tb=1 beta=2 bias.shape=11x1",
    "gemm m=3 n=70 k=45 bias=1 residual=1",
    "gemm m=1 n=19 k=1030 tb=1",
    "gemm m=67 n=1 k=27",
    "gemm m=9 n=21 k=600 scale=1 residual=1 residual_mode=mul_after",
    "gemm m=13 n=19 k=11 a.strides=25x2 b.strides=3x40 y.strides=60x3",
    "gemm m=13 n=19 k=5 batch=2 y.strides=260x1x13 bias=1",
    "gemm m=5 n=17 k=0 beta=2 bias=1",
    "conv n=2 c=19 in=7x5 k=35 kernel=1 bias=1 residual=1 residual.inplace=1 act=relu",
    "conv c=9 in=67 k=65 kernel=1 bias=1 act=relu layout=nchw",
    "conv c=3 in=19x23 k=18 kernel=7 stride=2 pad=3 bias=1",
    "conv c=3 in=9x13 k=18 kernel=3 layout=nchw",
    "conv c=33 k=17 in=5x6 kernel=3x2 pad=1 dilation=2 bias=1",
    "conv c=9 k=10 in=4x5 kernel=4 stride=2 pad=1 transposed=1",
    "conv c=33 k=33 groups=33 in=4x19 kernel=3 pad=1 bias=1 act=clamp",
    "conv c=17 k=17 groups=17 in=5x21 kernel=5 pad=2 stride=2 residual=1",
    "conv c=6 k=18 groups=6 in=6x9 kernel=3 pad=1 bias=1 layout=nchw",
    "conv c=20 k=20 groups=5 in=3x18 kernel=3 pad=1 bias=1",
    "conv c=32 k=32 groups=2 in=3x11 kernel=3x2 pad=1",
    "conv c=32 k=32 groups=4 in=3x11 kernel=3 pad=1 math=strict",
};

TEST(every_solver_takes_half_types) {
    for (int i = 0; i < LENGTH(products); i++)
        for (int type = 0; type < LENGTH(halves); type++)
            check_exact_case("%s dtype=%s packed=%d", products[i], halves[type], (i + type) % 2);
}

TEST(winograd_takes_half_types) {
    for (int type = 0; type < LENGTH(halves); type++) {
        check_case("conv c=17 k=19 in=7x9 kernel=3 pad=1 bias=1 act=relu dtype=%s", halves[type]);
        check_case("conv c=8 k=9 in=6x7 kernel=3 act=silu layout=nchw dtype=%s", halves[type]);
    }
}

TEST(the_epilogue_may_mix_types) {
    static const char *const lines[] = {"gemm m=13 n=35 k=9", "conv c=9 k=17 in=5x6 kernel=3",
                                        "conv c=17 k=17 groups=17 in=5x11 kernel=3"};
    for (int i = 0; i < LENGTH(lines); i++) {
        check_exact_case("%s dtype=f16 bias=1 bias.dtype=f32", lines[i]);
        check_exact_case("%s dtype=bf16 y.dtype=f32 bias=1 residual=1", lines[i]);
        check_exact_case("%s y.dtype=bf16 bias=1 residual=1 residual.dtype=f16", lines[i]);
    }
}
