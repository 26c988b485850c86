/* The rules for descriptors, pointers, overlap and packed weights. */
#include "tests/solvers.h"

#include <string.h>
#include <sys/mman.h>

static float memory[256];

static ops_tensor view(int first, int64_t rows, int64_t cols, int64_t row, int64_t col) {
    return (ops_tensor){memory + first, OPS_F32, 2, {rows, cols}, {row, col}};
}

static ops_status multiply(ops_tensor a, ops_tensor b, ops_tensor y, const ops_tensor *residual) {
    ops_gemm_args args = ops_gemm_defaults();
    args.a = &a, args.b = &b, args.y = &y, args.residual = residual;
    for (int i = 0; i < LENGTH(memory); i++)
        memory[i] = (float)i;
    ops_status status = ops_gemm(context, &args);
    for (int i = 0; status != OPS_OK && i < LENGTH(memory); i++)
        assert_true(memory[i] == (float)i);
    return status;
}

static void assert_invalid(ops_status status, const char *part) {
    assert_int_equal(status, OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), part);
}

#define A view(0, 2, 2, 2, 1)
#define B view(4, 2, 2, 2, 1)
#define Y view(8, 2, 2, 2, 1)

TEST(the_stride_of_a_size_one_axis_is_ignored_and_inputs_may_broadcast) {
    assert_int_equal(multiply(view(1, 1, 2, INT64_MIN, 0), B, view(8, 1, 2, INT64_MAX, 1), NULL),
                     OPS_OK);
    assert_true(memory[8] == 4 + 6 && memory[9] == 5 + 7);
}

TEST(an_output_must_not_overlap_itself_or_an_input) {
    assert_invalid(multiply(A, B, view(8, 2, 2, 0, 1), NULL), "its elements must differ");
    assert_invalid(multiply(A, B, view(8, 2, 2, 1, 1), NULL), "y (shape 2x2, strides 1x1)");
    assert_int_equal(multiply(A, B, Y, NULL), OPS_OK); /* the plan is cached from here on */
    assert_invalid(multiply(A, B, A, NULL), "gemm: y is an output, so it must not overlap a");
    assert_invalid(multiply(A, B, view(7, 2, 2, 2, 1), NULL), "must not overlap b");
    assert_invalid(multiply(A, B, view(10, 2, 2, -2, -1), NULL), "must not overlap b");
    assert_int_equal(multiply(A, A, Y, NULL), OPS_OK);
}

TEST(only_the_very_output_is_in_place) {
    ops_tensor same = Y, shifted = view(9, 2, 2, 2, 1), turned = view(8, 2, 2, 1, 2);
    assert_int_equal(multiply(A, B, Y, &same), OPS_OK);
    assert_true(memory[11] == 2 * 5 + 3 * 7 + 11);
    assert_invalid(multiply(A, B, Y, &shifted), "must not overlap residual");
    assert_invalid(multiply(A, B, Y, &turned), "must not overlap residual");
}

TEST(channel_slices_of_one_buffer_may_be_input_and_output) {
    assert_int_equal(multiply(view(16, 30, 2, 4, 1), B, view(18, 30, 2, 4, 1), NULL), OPS_OK);
    assert_true(memory[132] == 132 && memory[134] == 132 * 4 + 133 * 6);
    assert_invalid(multiply(view(16, 30, 2, 4, 1), B, view(19, 30, 2, 4, 1), NULL), "overlap a");
}

TEST(overlap_is_refused_exactly_where_elements_coincide) {
    for (int trial = 0; trial < 3000; trial++) {
        ops_tensor a =
            view(random_between(90, 110), 3, 2, random_between(-9, 9), random_between(-9, 9));
        ops_tensor y =
            view(random_between(90, 110), 3, 2, random_between(-9, 9), random_between(-9, 9));
        bool taken[LENGTH(memory)] = {false}, coincide = false;
        for (int i = 0; i < 12; i++) {
            const ops_tensor *t = i < 6 ? &a : &y;
            int64_t at =
                (float *)t->data - memory + i % 3 * t->strides[0] + i / 3 % 2 * t->strides[1];
            coincide |= t == &y && taken[at];
            taken[at] = true;
        }
        assert_int_equal(multiply(a, B, y, NULL), coincide ? OPS_INVALID_ARGUMENT : OPS_OK);
    }
}

TEST(pointers_are_checked_on_a_cached_plan_too) {
    assert_int_equal(multiply(A, B, Y, NULL), OPS_OK);
    ops_tensor a = A;
    a.data = (char *)a.data + 2;
    assert_invalid(multiply(a, B, Y, NULL), "aligned to its 4-byte elements");
    a.data = NULL;
    assert_invalid(multiply(a, B, Y, NULL), "a's data is null, but its shape (2x2) is not empty");
}

TEST(a_cached_choice_serves_any_element_aligned_pointers) {
    for (int offset = 0; offset < 4; offset++) {
        ops_case *model = parse_case("gemm m=33 n=65 k=17 a.offset=%d b.offset=%d y.offset=%d",
                                     offset, 2 * offset, 3 * offset);
        workload w;
        ops_verdict verdict;
        MUST(workload_create(&w, context, model, PLACE_ON_DEVICE) &&
             workload_fill(&w, DATA_RANDOM, 1) && succeeded(context, workload_run(&w)) &&
             workload_judge(&w, NULL, &verdict));
        assert_true(verdict.passed);
        workload_destroy(&w);
        ops_case_destroy(model);
    }
}

TEST(a_broken_descriptor_is_refused) {
    assert_int_equal(multiply(A, B, Y, NULL), OPS_OK);
    ops_tensor a = A;
    a.rank = OPS_MAX_RANK + 1;
    assert_invalid(multiply(a, B, Y, NULL), "a's rank (9) must be from 0 to 8");
    a.rank = 2 + 256;
    assert_invalid(multiply(a, B, Y, NULL), "a's rank (258)");
    a = A, a.dtype = (ops_dtype)99;
    assert_invalid(multiply(a, B, Y, NULL), "a has an unknown type (99)");
    assert_invalid(multiply(view(0, -2, 2, 2, 1), B, Y, NULL), "must not be negative");
    assert_invalid(multiply(view(0, 2, 2, INT64_MAX / 2, 1), B, Y, NULL), "too large");
    assert_invalid(multiply(view(0, 1LL << 32, 1LL << 32, 0, 0), B, Y, NULL), "too large");
}

/* Only the pages that are used get memory. */
TEST(offsets_pass_two_to_the_thirty_first) {
    const int64_t stride = 1 << 30, rows = 4, half = 1 << 12;
    size_t bytes = (size_t)((rows - 1) * stride + 2 * half) * sizeof(float);
    float *far = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(far != MAP_FAILED);
    for (int64_t row = 0; row < rows; row++) {
        assert_int_equal(mprotect(far + row * stride, 2 * half * 4, PROT_READ | PROT_WRITE), 0);
        far[row * stride] = (float)row + 1;
    }
    ops_tensor a = {far, OPS_F32, 2, {rows, 2}, {stride, 1}}, y = a;
    y.data = far + half;
    assert_int_equal(multiply(a, B, y, NULL), OPS_OK);
    assert_true(far[3 * stride + half + 1] == 4 * 5);

    ops_tensor x = {far, OPS_F32, 3, {1, 2, rows}, {0, 1, stride}}, out = x;
    ops_tensor w = {memory + 8, OPS_F32, 3, {2, 2, 3}, {6, 1, 2}};
    out.data = far + half;
    ops_conv_args conv = ops_conv_defaults();
    conv.x = &x, conv.w = &w, conv.y = &out;
    conv.pad_before[0] = conv.pad_after[0] = 1;
    assert_int_equal(ops_conv(context, &conv), OPS_OK);
    assert_true(far[3 * stride + half] == 3 * 8 + 4 * 10);
    munmap(far, bytes);
}

TEST(a_batch_may_have_65536_items) {
    check_exact_case("gemm batch=65536 m=1 n=1 k=2");
    check_exact_case("conv n=65536 c=1 k=1 in=1 kernel=1");
}

static ops_status run_on_weights_of(const char *packed_line, const char *line) {
    workload packed, w;
    make_workload(&packed, "%s packed=1", packed_line);
    make_workload(&w, "%s", line);
    MUST(workload_pack(&packed));
    ops_case_set_packed(w.live.call, packed.packed);
    ops_status status = workload_run(&w);
    workload_destroy(&packed);
    workload_destroy(&w);
    return status;
}

#define CONV "conv c=16 k=16 in=12x12 kernel=3"

TEST(packed_weights_must_fit_the_call) {
    assert_invalid(run_on_weights_of("gemm m=4 n=4 k=4", CONV), "holds the weights of a gemm");
    assert_invalid(run_on_weights_of("gemm m=4 n=4 k=4", "gemm m=4 n=5 k=4"),
                   "b must be null or like the packed weights (4x4, f32)");
    assert_int_equal(run_on_weights_of(CONV, CONV), OPS_OK);
    assert_invalid(run_on_weights_of(CONV, "conv c=32 k=16 in=12x12 kernel=3 groups=2"),
                   "other groups or another direction");
    assert_invalid(run_on_weights_of(CONV, CONV " transposed=1"), "another direction");
}

TEST(packed_weights_outlive_their_context_but_keep_to_its_device) {
    ops_context_options options = test_options();
    workload w;
    make_workload(&w, CONV);
    for (int reference = 0; reference <= 1; reference++) {
        options.device = reference ? OPS_DEVICE_REFERENCE : OPS_DEVICE_CPU;
        ops_context *packer;
        ops_packed *packed, *again;
        assert_int_equal(ops_context_create(&options, &packer), OPS_OK);
        assert_int_equal(ops_pack(packer, ops_case_args(w.live.call), &packed), OPS_OK);
        ops_context_destroy(packer);
        ops_case_set_packed(w.live.call, packed);
        if (reference)
            assert_invalid(workload_run(&w), "packed was made for reference");
        else
            assert_int_equal(workload_run(&w), OPS_OK);
        assert_invalid(ops_pack(context, ops_case_args(w.live.call), &again), "must be null");
        ops_case_set_packed(w.live.call, NULL);
        ops_packed_destroy(packed);
    }
    workload_destroy(&w);
}
