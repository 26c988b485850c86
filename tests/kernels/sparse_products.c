/* Products whose first factor has many zeros, which the CPU leaves out. */
#include "core/context.h"
#include "gemm/sparse.h"
#include "tests/solvers.h"

#include <math.h>

static void zero_most(const ops_tensor *t) {
    for (int64_t at = 0; at < ops_tensor_elements(t); at++)
        if (random_between(0, 3))
            set_element(t, at, 0);
}

/* A few elements of the first or the second factor are then set to `special`. */
static void check_sparse(const char *line, int operand, double special) {
    workload w;
    make_workload(&w, "%s", line);
    const char *const names[][2] = {{"x", "w"}, {"a", "b"}};
    zero_most(tensor_named(&w.before, names[line[0] == 'g'][0]));
    const ops_tensor *t = tensor_named(&w.before, names[line[0] == 'g'][operand]);
    for (int i = 0; i < 3; i++)
        set_element(t, random_between(0, (int)ops_tensor_elements(t) - 1), special);
    MUST(workload_load(&w));
    judge_each_solver(&w, false);
    workload_destroy(&w);
}

TEST(mostly_zero_inputs_give_right_results) {
    check_sparse("gemm m=70 n=113 k=150 bias=1 act=relu residual=1 packed=1", 0, 1);
    check_sparse("gemm m=13 n=96 k=600 act=gelu packed=1", 0, 1);
    check_sparse("conv c=40 k=64 in=6x7 kernel=2 pad=1 beta=1 math=strict", 0, 1);
}

TEST(nan_and_infinity_are_not_left_out) {
    check_sparse("gemm m=14 n=96 k=70 packed=1", 0, NAN);
    check_sparse("gemm m=14 n=96 k=70 packed=1", 1, INFINITY);
    check_sparse("gemm m=14 n=96 k=70 packed=1", 1, NAN);
}

TEST(the_sparse_kernel_gives_the_bits_of_the_tiles) {
    enum { ROWS = 67, DEPTH = 101, MOST_COLS = SPARSE_PANELS * 3 * MAX_LANES };
    static float a[ROWS * DEPTH], b[DEPTH * MOST_COLS], sums[2][ROWS * MOST_COLS];
    const machine *m = &context->machine;
    if (testing_cuda())
        skip();
    int64_t at[ROWS];
    for (int64_t i = 0; i < ROWS; i++)
        at[i] = i * DEPTH;
    for (int i = 0; i < LENGTH(b); i++)
        b[i] = (float)random_between(-999, 999) / 7;
    for (int round = 0; round < 4; round++) {
        int vectors = 2 + round % 2, sparse = round / 2;
        for (int i = 0; i < LENGTH(a); i++)
            a[i] = sparse && random_between(0, 3) ? 0 : (float)random_between(1, 999) / 3;
        int64_t width = (int64_t)vectors * m->lanes, cols = SPARSE_PANELS * width;
        tile_block whole = {ROWS,    cols, {a, at, 1},          b,       width, width * DEPTH,
                            vectors, 1,    &(run){0, 0, DEPTH}, sums[0], cols};
        assert_int_equal(SIMD_PICK(sparse_kernels, m)->multiply(&whole), sparse ? cols : 0);
        whole.sums = sums[1];
        SIMD_PICK(tile_kernels, m)->multiply(&whole);
        if (sparse)
            assert_memory_equal(sums[0], sums[1], (size_t)(ROWS * cols) * sizeof(float));
    }
}
