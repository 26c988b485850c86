/* Products of so few columns that the CPU runs its vectors along the reduction or the pixels. */
#include "gemm/product.h"
#include "tests/solvers.h"

#include <stdlib.h>
#include <string.h>

TEST(few_columns_are_right_at_every_depth) {
    for (int n = 1; n <= 8; n++) {
        check_case("gemm m=%d n=%d k=%d bias=1 act=relu packed=%d", random_between(9, 80), n,
                   random_between(16, 70), n % 2);
        check_exact_case("gemm m=13 n=%d k=1100 tb=%d beta=1", n, n % 2);
    }
}

TEST(few_filters_are_right_in_every_region) {
    static const char *const layers[] = {
        "c=17 k=3 in=9x11 kernel=3 pad=1 bias=1 act=tanh",
        "c=16 k=1 in=7x8 kernel=5 pad=6 residual=1",
        "c=130 k=2 in=6x6 kernel=3 pad=1 dilation=2",
        "c=20 k=7 in=9x9 kernel=1 stride=2 scale=1",
        "c=36 k=6 groups=2 in=5x6 kernel=4 stride=2 pad=1 transposed=1",
        "c=18 k=3 in=9x9 kernel=3 layout=nchw dtype=bf16"};
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv n=2 %s packed=%d", layers[i], i % 2);
}

TEST(image_filters_are_right_in_every_block) {
    static const char *const layers[] = {
        "c=1 k=1 in=70x300 kernel=3 pad=1",
        "c=1 k=5 in=2500 kernel=9 stride=2 dilation=3 pad=4 bias=1 act=gelu",
        "c=3 k=3 groups=3 in=21x37 kernel=5 pad=2 scale=1 bias=1 residual=1",
        "c=7 k=21 groups=7 in=9x19 kernel=3x2 stride=2x3 pad=-1x2 layout=nchw beta=1",
        "c=4 k=6 groups=2 in=4x5x18 kernel=2x3x3 stride=2x1x1 pad=1 layout=nchw dtype=f16",
        "c=2 k=2 in=9x20 kernel=2 stride=4 residual=1 residual_mode=mul_after",
        "c=3 k=2 in=6x17 kernel=3x2 dilation=2 pad=1 transposed=1",
        "c=3 k=3 groups=3 in=6x17 kernel=3x2 transposed=1 layout=nchw"};
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv n=2 %s packed=%d", layers[i], i % 2);
    assert_int_equal(solver_has_run("conv.rows"), !testing_cuda());
}

TEST(a_last_layer_takes_the_thin_kernel) {
    if (testing_cuda())
        skip();
    ops_case *layer = parse_case("conv c=64 k=2 in=64x64 kernel=3 pad=1 packed=0");
    ops_choice choice = ops_choice_defaults();
    MUST(ops_query(context, ops_case_args(layer), &choice) == OPS_OK);
    const char *knob = strchr(choice.configuration, ':');
    for (int i = 0; i < KNOB_A_SOURCE && knob; i++)
        knob = strchr(knob + 1, ',');
    assert_int_equal(knob ? strtol(knob + 1, NULL, 10) : A_IN_PLACE, A_THIN);
    ops_case_destroy(layer);
}
