/* Parsing and formatting case lines. */
#include "harness/case_list.h"
#include "tests/scratch.h"
#include "tests/solvers.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

#define GEMM "gemm m=2 n=3 k=4"
#define CONV "conv n=1 c=4 in=8x8 k=6 kernel=3x3"

static void assert_reads_as(const char *line, const char *canonical) {
    char formatted[OPS_LINE_SIZE];
    ops_case *parsed = parse_case("%s", line);
    ops_case_format(parsed, formatted);
    assert_string_equal(formatted, canonical);
    ops_case_destroy(parsed);
}

TEST(canonical_lines_come_back_unchanged) {
    const char *lines[] = {
        GEMM,
        "gemm m=0 n=0 k=0",
        GEMM " batch=5x6 ta=1 tb=1 alpha=0.1 beta=-2.5e-07 scale=1 bias=1 residual=1",
        GEMM " residual=1 residual_mode=mul_after act=silu packed=1 dtype=bf16 math=strict",
        GEMM " act=clamp clamp_min=-inf clamp_max=1.0000001 reproducible=1",
        GEMM " batch=5 b.shape=4x3",
        GEMM " bias=1 a.strides=-4x1 bias.shape=2x1 y.dtype=f16 y.offset=3",
        GEMM " residual=1 residual.inplace=1",
        CONV,
        CONV " stride=2x1 pad=1 pad_after=0x-1 dilation=2 groups=2 layout=nchw packed=0",
        CONV " stride=2 transposed=1 output_pad=1x0",
        "conv n=2 c=4 in=9 k=6 kernel=3",
        "conv n=1 c=4 in=5x6x7 k=6 kernel=1x2x3",
    };
    for (int i = 0; i < LENGTH(lines); i++)
        assert_reads_as(lines[i], lines[i]);
}

TEST(defaults_order_and_spelling_do_not_show_in_the_canonical_line) {
    assert_reads_as("gemm k=4 n=3 m=2 batch=1 alpha=1.0 bias=false dir=fwd name=x count=9", GEMM);
    assert_reads_as("conv kernel=3 k=6 c=4 in=8x8 stride=1x1 pad=0 pad_after=0", CONV);
    assert_reads_as("\xEF\xBB\xBF GEMM\tM = 2  N=\t3\xC2\xA0K =4 # m=9\r\n", GEMM);
    assert_reads_as("Conv C=4 K=6 IN=8X8 Kernel=3 ACT=ReLU", CONV " act=relu");
}

TEST(a_stride_that_the_line_loses_chooses_no_key) {
    assert_reads_as("gemm m=1 n=18 k=1 a.strides=1x5", "gemm m=1 n=18 k=1");
#define IMAGES(c) "resize mode=nearest n=1 c=" c " in=3x3 out=3x3"
    assert_reads_as(IMAGES("0") " y.strides=0x1x1x4", IMAGES("0") " layout=nchw y.strides=0x0x1x4");
    assert_reads_as(IMAGES("1") " y.strides=0x1x1x4", IMAGES("1") " layout=nchw y.strides=0x0x1x4");
}

TEST(a_name_keeps_its_text_and_a_count_its_value) {
    ops_case *parsed = parse_case("%s", GEMM " NAME=\"A \\\"b\\\" # = \\\\\" count=12");
    assert_string_equal(ops_case_name(parsed), "A \"b\" # = \\");
    assert_int_equal(ops_case_count(parsed), 12);
    ops_case_destroy(parsed);
}

TEST(blank_lines_and_comments_hold_no_case) {
    const char *lines[] = {"", " \t\r\n", "# gemm", "\xEF\xBB\xBF# x"};
    for (int i = 0; i < LENGTH(lines); i++)
        assert_null(parse_case("%s", lines[i]));
}

TEST(a_misspelling_names_the_nearest_word) {
    assert_refused("gem m=1", "unknown operator \"gem\"; did you mean gemm?");
    assert_refused(CONV " strid=2", "conv: unknown key \"strid\"; did you mean stride?");
    assert_refused(CONV " padding=1", "did you mean pad?");
    assert_refused(CONV " gropus=2", "did you mean groups?");
    assert_refused(GEMM " dytpe=f16", "did you mean dtype?");
    assert_refused(GEMM " bais.shape=3", "unknown tensor \"bais\"; did you mean bias?");
    assert_refused(GEMM " a.stride=4x1", "a: unknown key \"stride\"; did you mean strides?");
}

TEST(the_stride_of_a_single_channel_does_not_show_among_other_strides) {
    char lines[2][OPS_LINE_SIZE];
    for (int stride = 0; stride <= 1; stride++) {
        ops_case *parsed = parse_case("resize n=2 c=1 in=4 out=4 y.strides=9x%dx1", stride);
        ops_case_format(parsed, lines[stride]);
        ops_case_destroy(parsed);
    }
    assert_string_equal(lines[0], lines[1]);
}

TEST(a_line_has_at_most_128_keys) {
    char line[OPS_LINE_SIZE] = "gemm";
    for (int i = 0; i <= 128; i++)
        sprintf(line + strlen(line), " k%d=1", i);
    assert_refused(line, "a case line must have at most 128 keys");
}

TEST(a_word_that_is_near_none_lists_them_all) {
    assert_refused("act act=relu shape=4", "act: unknown key \"act\"; the keys are fn, shape, ");
    assert_refused(CONV " frobnicate=1", "reproducible, packed, count, name, dir");
    assert_refused(GEMM " weights.shape=3", "the tensors are a, b, ");
    assert_refused("matmul m=1", "the operators are act, attention, ");
    assert_refused(CONV " dir=bwd", "conv has no dir=bwd, only bwd_data, bwd_weights, fwd");
}

TEST(a_bad_line_names_the_key_its_value_and_the_rule) {
    assert_refused("gemm m=2 n=3", "gemm: the key k is required");
    assert_refused("m=2 n=3", "starts with its operator");
    assert_refused(GEMM " m=2", "m is given twice");
    assert_refused(GEMM " bias", "expected key=value, not \"bias\"");
    assert_refused("gemm m= n=3 k=4", "m has no value");
    assert_refused(GEMM " name=\"open", "lacks its closing quote");
    assert_refused("gemm m=-2 n=3 k=4", "m (-2) must be a whole number from 0");
    assert_refused("gemm m=1,024 n=3 k=4", "m (1,024) must be a whole number");
    assert_refused("gemm m=99999999999999999999 n=3 k=4", "must be a whole number");
    assert_refused("gemm m=4000000000 n=4000000000 k=4", "too large");
    assert_refused(GEMM " alpha=0,5", "alpha (0,5) must be a number");
    assert_refused(GEMM " alpha=1e39", "fits f32");
    assert_refused(GEMM " ta=2", "ta (2) must be 0 or 1");
    assert_refused(GEMM " dtype=float", "dtype (float) must be one of f32, f16");
    assert_refused(GEMM " dir=sideways", "gemm has no dir=sideways");
    assert_refused(GEMM " batch=2x", "joined by x");
    assert_refused(GEMM " bias.dtype=f16", "the case has no bias");
    assert_refused(GEMM " a.strides=4", "a.strides must have 2 values");
    assert_refused(GEMM " a.inplace=1", "a cannot be in place");
    assert_refused(CONV " groups=4", "groups (4) must divide");
    assert_refused(CONV " pad=1x1x1", "pad (1x1x1) must have one value, or one for each of the 2");
}

TEST(an_overlong_line_or_name_is_refused) {
    char line[2 * OPS_LINE_SIZE];
    snprintf(line, sizeof line, GEMM " name=%0300d", 0);
    assert_refused(line, "name must be shorter");
    snprintf(line, sizeof line, GEMM " name=%0*d", OPS_LINE_SIZE, 0);
    assert_refused(line, "shorter than 4096 bytes");
}

static ops_tensor random_matrices(int64_t batch, int64_t rows, int64_t cols, bool is_output) {
    int64_t shape[] = {is_output || random_between(0, 1) ? batch : 1, rows, cols};
    int skipped = !is_output && random_between(0, 3) == 0;
    ops_tensor t = ops_tensor_dense(random_between(0, 3) ? OPS_F32 : OPS_F16, NULL, 3 - skipped,
                                    shape + skipped);
    for (int axis = 0; axis < t.rank; axis++)
        t.strides[axis] *= is_output ? 2 * random_between(0, 1) - 1 : random_between(-1, 2);
    return t;
}

TEST(the_line_of_any_call_parses_to_the_same_tensors) {
    for (int trial = 0; trial < 500; trial++) {
        int batch = random_between(1, 3), m = random_between(0, 3), n = random_between(1, 3);
        int k = random_between(1, 3);
        ops_tensor given[] = {
            random_matrices(batch, m, k, false), random_matrices(batch, k, n, false),
            random_matrices(batch, 1, n, false), random_matrices(batch, m, n, true)};
        given[1].dtype = given[0].dtype;
        ops_gemm_args args = ops_gemm_defaults();
        args.a = &given[0], args.b = &given[1], args.bias = &given[2], args.y = &given[3];
        args.alpha = (float)random_between(-1000, 1000) / 7;
        char line[OPS_LINE_SIZE];
        MUST(succeeded(NULL, ops_format(&args, line)));
        ops_case *parsed = parse_case("%s", line);
        assert_true(((const ops_gemm_args *)ops_case_args(parsed))->alpha == args.alpha);
        EACH_OPERAND (i, operand, parsed) {
            const ops_tensor *a = operand->tensor, *b = &given[i];
            bool same = a->dtype == b->dtype && a->rank == b->rank;
            for (int axis = 0; same && axis < a->rank; axis++)
                same = a->shape[axis] == b->shape[axis] &&
                       (a->shape[axis] <= 1 || a->strides[axis] == b->strides[axis]);
            MUST(same || FAILED("%s differs in %s", operand->name, line));
        }
        ops_case_destroy(parsed);
    }
}

TEST(a_bad_line_in_a_file_is_placed) {
    const char *path = scratch_path();
    write_file(path, "\xEF\xBB\xBF# suite\r\n" GEMM "\r\n\r\ngemm m=1 n=1 kk=1\r\n");
    case_list list = {0};
    assert_false(add_case_argument(&list, path));
    assert_contains(failure(), ":4: gemm: unknown key \"kk\"; did you mean k?");
    free_case_list(&list);
}

TEST(the_lines_of_all_suites_are_stable) {
    glob_t files;
    case_list list = {0};
    assert_int_equal(glob(CASES_DIR "/*.txt", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        MUST(add_case_argument(&list, files.gl_pathv[i]));
    assert_true(list.count > 100);
    for (size_t i = 0; i < list.count; i++)
        assert_reads_as(list.cases[i].line, list.cases[i].line);
    free_case_list(&list);
    globfree(&files);
}
