#include "tests/solvers.h"

#include <ops/elementwise.h>
#include <ops/reduce.h>
#include <ops/resize.h>

#include <math.h>
#include <string.h>

static const char *const types[] = {"f32", "f16", "bf16", "f64", "s8", "u8", "s32", "s64", "bool"};
static const char *const binary_fns[] = {"add", "sub", "mul", "div", "min", "max", "pow"};
static const char *const reduce_fns[] = {"sum", "mean", "min", "max", "argmin", "argmax"};
static const int lengths[] = {17, 33, 65};
enum { FLOAT_TYPES = 3 };

/* Fills a tensor with `values`, over and over. */
static void repeat(const workload *w, const char *name, const double *values, int count) {
    const ops_tensor *t = tensor_named(&w->before, name);
    for (int64_t i = 0; i < ops_tensor_elements(t); i++)
        set_element(t, i, values[i % count]);
}
#define VALUES(...) (double[]){__VA_ARGS__}, LENGTH(((double[]){__VA_ARGS__}))

static void judge_and_destroy(workload *w, bool exact) {
    MUST(workload_load(w));
    judge_each_solver(w, exact);
    workload_destroy(w);
}

typedef struct pattern {
    const double *values;
    int count;
} pattern;

static bool y_repeats(workload *w, const instance *after, const ops_choice *choice, void *state) {
    (void)w, (void)choice;
    const pattern *p = state;
    const ops_tensor *y = tensor_named(after, "y");
    for (int64_t i = 0; i < ops_tensor_elements(y); i++) {
        double actual = get_element(y, i), expected = p->values[i % p->count];
        if (actual != expected && !(isnan(actual) && isnan(expected)))
            return FAILED("element %d of y is %a, not %a", (int)i, actual, expected);
    }
    return true;
}

/* Holds the solvers, and through them the reference, to values that were worked by hand. */
static void expect_y(workload *w, const double *values, int count) {
    MUST(workload_load(w));
    for_each_solver(w, y_repeats, &(pattern){values, count});
    judge_and_destroy(w, false);
}

TEST(every_type_converts_to_every_type) {
    for (int from = 0; from < LENGTH(types); from++)
        for (int to = 0; to < LENGTH(types); to++) {
            workload w;
            make_workload(&w, "copy shape=%d dtype=%s y.dtype=%s", 64 + (from + to) % 2,
                          types[from], types[to]);
            repeat(&w, "x",
                   VALUES(NAN, INFINITY, -INFINITY, 0.5, 1.5, -2.5, 255.5, -128.5, 65519, 65520,
                          3e9, -3e9, 1e30, 0x1p-25, 0x1.8p-24, 0x1.ffep-15, 0x1.002p0,
                          0x1.0020000001p0, 0x1.0100000001p0, 0x1.ffp127, 1e-40, -0.0, 16842753));
            judge_and_destroy(&w, true);
            check_case("copy shape=2x9x7 to=nhwc dtype=%s y.dtype=%s", types[from], types[to]);
        }
}

TEST(every_half_widens_and_narrows_back) {
    for (int type = 1; type < FLOAT_TYPES; type++) {
        workload wide, narrow;
        make_workload(&wide, "copy shape=65536 dtype=%s y.dtype=f32", types[type]);
        make_workload(&narrow, "copy shape=65536 y.dtype=%s", types[type]);
        const ops_tensor *halves = tensor_named(&wide.before, "x");
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            ((uint16_t *)halves->data)[bits] = (uint16_t)bits;
            /* Each value, or the tie below it. */
            double value = get_element(halves, bits),
                   below = get_element(halves, bits ? bits - 1 : 0);
            set_element(tensor_named(&narrow.before, "x"), bits,
                        bits % 3 ? (value + below) / 2 : value);
        }
        judge_and_destroy(&wide, true);
        judge_and_destroy(&narrow, true);
    }
}

TEST(narrowing_rounds_to_even_saturates_and_keeps_nan) {
    static const uint32_t bits[] = {0x3F808000, 0x3F818000, 0x7F800001};
    for (int i = 0; i < LENGTH(lengths); i++) {
        workload w;
        make_workload(&w, "copy shape=%d y.dtype=s8", lengths[i]);
        repeat(&w, "x", VALUES(0.5, 1.5, 2.5, -2.5, -200, 3e9));
        expect_y(&w, VALUES(0, 2, 2, -2, -128, 127));
        make_workload(&w, "copy shape=%d y.dtype=bf16", lengths[i]);
        for (int j = 0; j < lengths[i]; j++)
            memcpy((float *)tensor_named(&w.before, "x")->data + j, &bits[j % 3], sizeof *bits);
        expect_y(&w, VALUES(1, 0x1.04p0, NAN));
    }
}

static bool y_has_the_bits_of_x(workload *w, const instance *after, const ops_choice *choice,
                                void *state) {
    (void)w, (void)choice, (void)state;
    const ops_tensor *x = tensor_named(after, "x");
    return !memcmp(tensor_named(after, "y")->data, x->data, ops_tensor_bytes(x, NULL)) ||
           FAILED("the bits changed");
}

TEST(a_copy_within_one_type_keeps_every_bit) {
    for (int type = 0; type < LENGTH(types); type++) {
        workload w;
        make_workload(&w, "copy shape=33 dtype=%s", types[type]);
        const ops_tensor *x = tensor_named(&w.before, "x");
        memset(x->data, 0x7f, ops_tensor_bytes(x, NULL));
        MUST(workload_load(&w));
        for_each_solver(&w, y_has_the_bits_of_x, NULL);
        workload_destroy(&w);
    }
}

TEST(copies_take_any_strides) {
    static const char *const cases[] = {
        "shape=2x70x9x15 to=nhwc",
        "shape=2x70x9x15 from=nhwc",
        "shape=2x3x40x41 to=nhwc",
        "shape=2x3x40x41 from=nhwc",
        "shape=3x5x16 y.strides=200x32x1",
        "shape=2x24x2x190 x.strides=9120x1x24x48 y.strides=9120x2x1x48",
        "shape=5x33 x.strides=-33x-1",
        "shape=4x5x24 x.shape=5x1",
        "shape=4x5x24 x.shape=24",
        "shape=40001 x.offset=1",
        "shape=2x2x2x2x2x2x2x3 x.strides=1x2x4x8x16x32x64x128",
        "shape=()",
        "shape=3x0"};
    for (int i = 0; i < LENGTH(cases); i++) {
        check_exact_case("copy %s", cases[i]);
        check_case("copy %s dtype=%s", cases[i], types[1 + i % (LENGTH(types) - 1)]);
        check_case("copy %s dtype=u8 y.dtype=f16", cases[i]);
    }
}

TEST(narrow_elements_are_transposed_at_every_edge) {
    static const int sides[] = {9, 15, 16, 33, 64, 83};
    for (int i = 0; i < LENGTH(sides); i++)
        for (int j = 0; j < LENGTH(sides); j++)
            check_exact_case("copy shape=2x%dx%d to=nhwc dtype=%s", sides[i], sides[j],
                             (i + j) % 2 ? "u8" : "bf16");
}

TEST(fills_are_right) {
    for (int type = 0; type < LENGTH(types); type++) {
        check_exact_case("fill shape=3x33 value=-2.5 dtype=%s y.offset=1", types[type]);
        check_exact_case("fill shape=5x16 value=inf dtype=%s y.strides=%s", types[type],
                         type % 2 ? "32x1" : "1x7");
    }
    check_case("fill shape=40000 value=nan");
}

TEST(gathers_are_right) {
    for (int type = 0; type < LENGTH(types); type++)
        check_exact_case("gather shape=11x%d indices=2x5 dtype=%s", 32 + type % 2, types[type]);
    check_exact_case("gather shape=50x768 indices=40 dtype=f16 y.dtype=f32 indices.dtype=s32");
    check_exact_case("gather shape=3x7x5 indices=2x4 axis=1");
    check_exact_case("gather shape=3x7 indices=20 axis=-1");
    check_exact_case("gather shape=3x7x8 indices=() axis=1");
    check_exact_case("gather shape=9x70 indices=66 x.strides=1x9 indices.strides=-2");
    check_exact_case("gather shape=0x4 indices=3");
}

TEST(indices_count_from_the_end_and_give_zeros_outside) {
    workload w;
    make_workload(&w, "gather shape=3x1 indices=6");
    repeat(&w, "x", VALUES(10, 20, 30));
    repeat(&w, "indices", VALUES(2, -1, -3, 3, -4, -0x1p63));
    expect_y(&w, VALUES(30, 30, 10, 0, 0, 0));
}

TEST(binary_functions_broadcast) {
    static const char *const cases[] = {"shape=1101 a.inplace=1",
                                        "shape=2x5x600 b.shape=5x1",
                                        "shape=2x24x3x5 layout=nhwc b.shape=24x1x1",
                                        "shape=1x3x9x9 layout=nhwc b.shape=3x1x1",
                                        "shape=7x16 a.shape=7x1 b.shape=16",
                                        "shape=70x67 b.strides=1x70",
                                        "shape=9x64 a.shape=() b.inplace=1",
                                        "shape=4x0",
                                        "shape=6x17 a.strides=-17x1 y.strides=40x2 b.dtype=bf16"};
    for (int fn = 0; fn < LENGTH(binary_fns); fn++)
        for (int i = 0; i < LENGTH(cases); i++)
            check_case("binary fn=%s %s dtype=%s", binary_fns[fn], cases[i],
                       types[(fn + i) % FLOAT_TYPES]);
}

TEST(binary_functions_keep_special_values) {
    for (int fn = 0; fn < LENGTH(binary_fns); fn++) {
        workload w;
        make_workload(&w, "binary fn=%s shape=65", binary_fns[fn]);
        repeat(&w, "a", VALUES(NAN, INFINITY, -INFINITY, 0, -2, 1, 3));
        repeat(&w, "b", VALUES(NAN, INFINITY, -INFINITY, 0, -1, 0.5, 2, 3));
        judge_and_destroy(&w, false);
    }
    workload w;
    make_workload(&w, "binary fn=pow shape=33 b.shape=()");
    repeat(&w, "a", VALUES(-3, 0.5, NAN));
    repeat(&w, "b", VALUES(2));
    expect_y(&w, VALUES(9, 0.25, NAN));
}

TEST(reductions_take_any_axes) {
    static const char *const cases[] = {"shape=5x1100",
                                        "shape=70x33 axes=0",
                                        "shape=3x20x7x7 axes=2x3",
                                        "shape=3x24x7x7 axes=2x3 layout=nhwc",
                                        "shape=4x5x6x7 axes=0x2",
                                        "shape=4x5x6x7 axes=1x3 layout=nhwc",
                                        "shape=70000",
                                        "shape=2000x40 axes=0",
                                        "shape=3x1030 axes=0",
                                        "shape=9x3 axes=()",
                                        "shape=6x19 x.strides=0x-2",
                                        "shape=0x5"};
    for (int fn = 0; fn < LENGTH(reduce_fns); fn++)
        for (int i = 0; i < LENGTH(cases); i++)
            (fn == OPS_REDUCE_MEAN ? check_case : check_exact_case)("reduce fn=%s %s dtype=%s",
                                                                    reduce_fns[fn], cases[i],
                                                                    types[(fn + i) % FLOAT_TYPES]);
    check_exact_case("reduce fn=argmax shape=9x40 y.dtype=s32");
    check_exact_case("reduce fn=sum shape=3x0");
    check_exact_case("reduce fn=mean shape=3x0");
}

TEST(a_nan_is_the_extreme_and_the_first_extreme_wins) {
    static const double of_nans[] = {NAN, NAN, NAN, NAN, 2, 2};
    static const double of_ties[] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY, 0, 0};
    for (int fn = 0; fn < LENGTH(reduce_fns); fn++)
        for (int i = 0; i < LENGTH(lengths); i++) {
            workload w;
            make_workload(&w, "reduce fn=%s shape=%d", reduce_fns[fn], lengths[i]);
            repeat(&w, "x", VALUES(1, INFINITY, NAN, -5));
            expect_y(&w, &of_nans[fn], 1);
            make_workload(&w, "reduce fn=%s shape=%d", reduce_fns[fn], lengths[i]);
            repeat(&w, "x", VALUES(-INFINITY));
            expect_y(&w, &of_ties[fn], 1);
        }
}

TEST(long_sums_lose_nothing) {
    workload w;
    make_workload(&w, "reduce fn=mean shape=64x64 axes=0x1 dtype=f16");
    repeat(&w, "x", VALUES(16));
    expect_y(&w, VALUES(16));
    make_workload(&w, "reduce fn=sum shape=512x3 axes=0 dtype=bf16");
    repeat(&w, "x", VALUES(1));
    expect_y(&w, VALUES(512));
}

TEST(resizes_are_right_in_every_mode) {
    static const char *const coordinates[] = {
        "default",       "half_pixel",         "asymmetric",
        "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"};
    static const char *const sizes[] = {"in=4x6 out=8x12", "in=9x10 out=4x1", "in=7 out=20",
                                        "in=2x3x4 out=3x5x3",
                                        "in=5x7 out=8x4 scale0=1.7 scale1=0.6"};
    for (int i = 0; i < LENGTH(coordinates); i++)
        for (int j = 0; j < 4 * LENGTH(sizes); j++)
            check_case("resize mode=%s n=2 c=%s %s coordinates=%s rounding=%s layout=%s dtype=%s",
                       j % 2 ? "linear" : "nearest", RANDOM_WORD("1", "3", "8", "17"), sizes[j / 4],
                       coordinates[i], RANDOM_WORD("floor", "ceil", "half_down", "half_up"),
                       j / 2 % 2 ? "nhwc" : "nchw",
                       RANDOM_WORD("f32", "f32", "f16", "bf16", "u8", "s8"));
    check_case(
        "resize mode=linear c=16 in=20x20 out=40x40 x.strides=0x1x-700x32 y.strides=0x1x1000x24");
    check_case("resize mode=linear c=9 in=5x5 out=7x6 y.strides=0x42x6x1");
    check_case("resize n=0 c=3 in=4 out=8");
}

TEST(long_rows_are_resized_between_any_types) {
    static const char *const kinds[] = {"f32", "f16", "bf16", "u8"};
    static const char *const shapes[] = {"c=2 in=3x40 out=7x75 layout=nchw", "c=43 in=3x4 out=5x7",
                                         "c=35 in=3x2x2 out=4x3x3",
                                         "c=2 in=7x75 out=3x40 layout=nchw"};
    for (int from = 0; from < LENGTH(kinds); from++)
        for (int to = 0; to < LENGTH(kinds); to++)
            for (int i = 0; i < 2 * LENGTH(shapes); i++)
                check_case("resize mode=%s %s x.dtype=%s y.dtype=%s", i % 2 ? "linear" : "nearest",
                           shapes[i / 2], kinds[from], kinds[to]);
}

TEST(resize_gives_pytorchs_values) {
    workload w;
    make_workload(&w, "resize mode=linear c=1 in=2 out=4");
    repeat(&w, "x", VALUES(0, 8));
    expect_y(&w, VALUES(0, 2, 6, 8));
    make_workload(&w, "resize mode=linear c=1 in=3 out=5 coordinates=align_corners");
    repeat(&w, "x", VALUES(0, 8, INFINITY));
    expect_y(&w, VALUES(0, 4, 8, INFINITY, INFINITY));
    make_workload(&w, "resize mode=nearest c=1 in=3 out=5");
    repeat(&w, "x", VALUES(1, 2, 3));
    expect_y(&w, VALUES(1, 1, 2, 2, 3));
}

TEST(images_are_resized_and_normalized) {
    static const char *const cases[] = {"",
                                        "layout=nchw",
                                        "dtype=f16",
                                        "mode=nearest dtype=bf16",
                                        "c=1",
                                        "c=4",
                                        "x.strides=0x-1x130x4 layout=nchw"};
    for (int i = 0; i < LENGTH(cases); i++)
        check_case("preprocess in=24x31 out=%s mean0=0.485 mean2=0.406 deviation0=0.229 "
                   "deviation1=0.224 %s",
                   i % 2 ? "17x17" : "33x40", cases[i]);
    workload w;
    make_workload(&w, "preprocess c=1 in=1x2 out=1x2 mean0=0.5 deviation0=0.5 dtype=f16");
    repeat(&w, "x", VALUES(0, 255));
    expect_y(&w, VALUES(-1, 1));
}

TEST(bad_arguments_are_refused_by_name) {
    assert_refused("copy shape=2x3 x.shape=2x2", "x's shape (2x2) must broadcast to 2x3");
    assert_refused("fill shape=2x3 y.strides=1x1", "y (shape 2x3, strides 1x1)");
    assert_refused("gather shape=2x3 indices=4 axis=2", "axis (2)");
    assert_refused("gather shape=2x3 indices=4 y.shape=4x2", "y's shape (4x2) must be 4x3");
    assert_refused("gather shape=2x3 indices=4 indices.dtype=f32", "the type of indices (f32)");
    assert_refused("gather shape=1x1x1x1x1 indices=1x1x1x1x1", "at most 8 axes");
    assert_refused("binary fn=add shape=2x3 b.shape=2", "b's shape (2)");
    assert_refused("reduce fn=sum shape=4x6 y.shape=2x1", "y's shape (2x1)");
    assert_refused("reduce fn=max shape=4x0", "x (4x0) must not be empty");
    assert_refused("reduce fn=argmax shape=4 y.dtype=f32", "the type of y (f32)");
    assert_refused("resize c=3 in=0x4 out=2", "must not be empty");
    assert_refused("resize c=3 in=4 out=2 scale0=-1", "scale[0] (-1)");
    assert_refused("preprocess c=5 in=4x4 out=2", "at most 4 channels");
    assert_refused("preprocess in=4x4 out=2 deviation1=0", "deviation[1] (0)");
}

TEST(printed_lines_read_back_unchanged) {
    static const char *const lines[] = {
        "copy shape=2x3x4 to=nhwc y.dtype=f16",
        "fill shape=5 value=1.5 dtype=s32",
        "gather shape=4x5x6 indices=2x3 axis=-2",
        "binary fn=div shape=2x3 b.shape=3",
        "reduce fn=argmin shape=2x3x4 axes=0x2",
        "resize mode=linear n=1 c=3 in=4x4 out=6x6 scale0=1.5",
        "preprocess mode=linear n=1 c=3 in=4x4 out=2x2 layout=nchw mean1=0.5 dtype=u8",
        "attention n=1 heads=4 kv_heads=2 seq=3 kv_seq=5 dim=8 causal=1 mask=bool layout=bshd",
        "rotary n=1 heads=2 seq=3 dim=8 pairs=2 positions=1"};
    for (int i = 0; i < LENGTH(lines); i++) {
        char printed[OPS_LINE_SIZE];
        ops_case *parsed = parse_case("%s", lines[i]);
        ops_case_format(parsed, printed);
        assert_string_equal(printed, lines[i]);
        ops_case_destroy(parsed);
    }
}
