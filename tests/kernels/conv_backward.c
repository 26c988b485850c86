/* Convolution's data, weight and bias gradients. */
#include "tests/values.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const directions[] = {"bwd_data", "bwd_weights bias=1"};

static const char *random_type(void) {
    return RANDOM_WORD("f32", "f32", "f16", "bf16");
}

/* The keys of a filter that fits its image. */
static const char *random_geometry(void) {
    static char keys[OPS_LINE_SIZE];
    int stride = random_between(1, 3), dilation = random_between(1, 4) / 4 + 1;
    int transposed = random_between(0, 3) == 0;
    snprintf(keys, sizeof keys,
             "n=%d %s stride=%d dilation=%d pad=%d pad_after=%d transposed=%d output_pad=%d "
             "layout=%s accumulate=%d",
             random_between(1, 3),
             RANDOM_WORD("in=37 kernel=5", "in=9x14 kernel=3", "in=8x7 kernel=1",
                         "in=7x11 kernel=2x5", "in=6x6x7 kernel=3x1x2"),
             stride, dilation, random_between(-1, 2), random_between(0, 2), transposed,
             transposed * random_between(0, (stride > dilation ? stride : dilation) - 1),
             RANDOM_WORD("nhwc", "nhwc", "nchw"), random_between(0, 1));
    return keys;
}

TEST(dense_layers_of_any_geometry) {
    for (int trial = 0; trial < 60; trial++) {
        int unit = trial % 4 < 2 ? 1 : 8;
        check_exact_case("conv dir=%s c=%d k=%d %s dtype=%s", directions[trial % 2],
                         unit * random_between(1, unit > 1 ? 3 : 19),
                         unit * random_between(1, unit > 1 ? 3 : 19), random_geometry(),
                         random_type());
    }
}

TEST(grouped_and_depthwise_layers_of_any_geometry) {
    for (int trial = 0; trial < 60; trial++) {
        bool depthwise = trial % 4 < 2;
        int groups = depthwise ? random_between(2, 9) * random_between(1, 4) : random_between(2, 6);
        check_exact_case("conv dir=%s c=%d k=%d groups=%d %s dtype=%s", directions[trial % 2],
                         groups * (depthwise ? 1 : random_between(1, 8)),
                         groups * random_between(1, depthwise ? 2 : 8), groups, random_geometry(),
                         random_type());
    }
}

TEST(the_forward_kernels_for_narrow_groups_serve_the_data_gradient) {
    for (int trial = 0; trial < 12; trial++)
        check_exact_case("conv dir=bwd_data n=2 c=32 k=32 groups=%d in=12x15 kernel=%d pad=%dx%d "
                         "accumulate=%d dtype=%s",
                         trial % 2 ? 32 : 8, 3 + trial % 3 * 2, random_between(0, 3),
                         random_between(-1, 4), trial / 6, RANDOM_WORD("f16", "bf16"));
    assert_true(solver_has_run(testing_cuda() ? "conv.cuda_depthwise" : "conv.depthwise"));
    assert_true(solver_has_run(testing_cuda() ? "conv.cuda_grouped" : "conv.grouped"));
}

TEST(depthwise_weight_gradients_in_whole_vectors) {
    for (int trial = 0; trial < 24; trial++) {
        int channels = 8 * random_between(1, 18);
        check_exact_case("conv dir=bwd_weights c=%d k=%d groups=%d %s bias=1 dtype=%s", channels,
                         channels, channels, random_geometry(), random_type());
    }
}

TEST(a_gpu_slides_depthwise_filters_for_their_gradient) {
    if (!testing_cuda())
        skip();
    for (int trial = 0; trial < 18; trial++) {
        int channels = 8 * random_between(1, 10), taps = 3 + trial % 3 * 2;
        check_exact_case(
            "conv dir=bwd_weights n=%d c=%d k=%d groups=%d in=%dx%d kernel=%d stride=%d "
            "pad=%dx%d pad_after=%d accumulate=%d dtype=%s",
            random_between(1, 5), channels, channels, channels, random_between(taps + 3, 24),
            random_between(taps + 3, 24), taps, 1 + trial % 2, random_between(-1, taps + 1),
            random_between(-1, taps + 1), random_between(0, taps), random_between(0, 1),
            (const char *[]){"f16", "bf16", "f32"}[trial / 6]);
    }
    assert_true(solver_has_run("conv.weights_depthwise"));
}

TEST(winograd_serves_both_gradients) {
    if (testing_cuda())
        skip();
    for (int trial = 0; trial < 20; trial++)
        check_case("conv dir=%s n=%d c=%d k=%d %s pad=%d accumulate=%d layout=%s dtype=%s",
                   directions[trial % 2], random_between(1, 2), 2 * random_between(8, 11),
                   2 * random_between(8, 11),
                   RANDOM_WORD("in=9x10 kernel=3", "in=11x9 kernel=3 stride=2", "in=21 kernel=3",
                               "in=7x8 kernel=5", "in=7x9 kernel=3 dilation=2 groups=2",
                               "in=3x5x6 kernel=2x3x3", "in=6x7 kernel=3 transposed=1",
                               "in=5x4 kernel=3 transposed=1 stride=2"),
                   random_between(0, 2), random_between(0, 1), RANDOM_WORD("nhwc", "nchw"),
                   random_type());
    assert_true(solver_has_run("conv.winograd") && solver_has_run("conv.weights_winograd"));
}

TEST(gpu_tiles_cover_wide_layers) {
    if (!testing_cuda())
        skip();
    static const char *const layers[] = {
        "n=2 c=200 k=200 in=9x9 kernel=1",
        "n=2 c=72 k=136 in=10x9 kernel=3 pad=1 stride=2",
        "n=3 c=64 k=64 in=9x9 kernel=3 pad=1",
        "n=2 c=128 k=64 in=13x14 kernel=1 stride=2",
        "n=2 c=3 k=64 in=38x70 kernel=7 stride=2 pad=3",
        "n=4 c=136 k=136 groups=136 in=12x12 kernel=3 pad=1",
        "n=2 c=160 k=320 groups=40 in=12x12 kernel=3 pad=1",
        "n=2 c=144 k=144 groups=2 in=3x5x6 kernel=2 layout=nchw",
        "n=3 c=106 k=102 groups=2 in=7x9 kernel=1 layout=nchw",
        "n=9 c=8 k=8 in=40x40 kernel=1",
        "n=3 c=40 k=264 in=6x8 kernel=3 pad=1 layout=nchw",
    };
    for (int i = 0; i < 2 * LENGTH(layers); i++) {
        check_exact_case("conv dir=%s %s dtype=%s", directions[i % 2], layers[i / 2],
                         RANDOM_WORD("f16", "bf16"));
        check_case("conv dir=%s %s accumulate=1 math=tf32", directions[i % 2], layers[i / 2]);
    }
    assert_true(solver_has_run("conv.weights_mma") && solver_has_run("conv.weights_fma") &&
                solver_has_run("conv.weights_narrow"));
}

TEST(a_gpu_has_kernels_for_first_layers) {
    if (!testing_cuda())
        skip();
    for (int trial = 0; trial < 40; trial++)
        check_exact_case("conv dir=%s n=2 c=%d k=%d %s stride=%d pad=%d accumulate=%d dtype=%s",
                         directions[trial / 2 % 2], random_between(1, 4), 8 * random_between(1, 9),
                         RANDOM_WORD("in=300 kernel=8", "in=35x70 kernel=3", "in=20x90 kernel=7",
                                     "in=40x9 kernel=2x5"),
                         random_between(1, 4), random_between(0, 4), trial % 2,
                         RANDOM_WORD("f16", "bf16"));
    check_case(
        "conv c=64 k=3 in=9x33 kernel=4 stride=2 pad=1 transposed=1 scale=1 bias=1 residual=1 "
        "act=tanh dtype=f16");
    assert_true(solver_has_run("conv.few_filters") && solver_has_run("conv.weights_patches"));
}

TEST(gradients_may_have_types_and_strides_of_their_own) {
    static const char *const changes[] = {
        "dtype=f16 dw.dtype=f32 dbias.dtype=f32 accumulate=1",
        "dtype=bf16 dw.dtype=f32",
        "dw.dtype=bf16 dbias.dtype=f16",
        "dy.strides=0x0x0x0 dtype=f16", /* the gradient of a plain sum */
        "x.strides=-1000x1x-100x16 dbias.strides=-3 dtype=f16",
        "dy.strides=1000x1x160x16 dtype=bf16",
        "dw.strides=200x-9x3x1",
        "x.offset=1 dy.offset=1 dw.offset=1 dtype=f16",
    };
    for (int i = 0; i < 2 * LENGTH(changes); i++)
        check_exact_case(
            "conv dir=bwd_weights n=2 c=16 k=16 groups=%d in=5x6 kernel=3 pad=1 bias=1 %s",
            i % 2 ? 16 : 1, changes[i / 2]);
    check_exact_case("conv dir=bwd_data c=16 k=16 in=5x6 kernel=3 dtype=f16 dx.dtype=f32");
    check_exact_case("conv dir=bwd_data c=16 k=16 in=5x6 kernel=3 dy.strides=0x0x0x0");
    check_exact_case("conv dir=bwd_data c=16 k=16 in=7x6 kernel=3 stride=2 packed=1 dtype=f16");
}

TEST(worked_examples) {
    /* y = [x0 + 10 x1, x2 + 10 x3], and x4 meets no filter. */
    const char *layer = "in=5 kernel=2 stride=2 math=strict";
    EACH_DTYPE (dtype)
        for (const int *c = repeat_counts; c < repeat_counts + REPEAT_COUNTS; c++) {
            check_values(PATTERNS({"dy", VALUES(2, 3)}, {"w", VALUES(1, 10)}),
                         PATTERNS({"dx", VALUES(2, 20, 3, 30, 0)}), 0,
                         "conv dir=bwd_data c=%d k=%d groups=%d %s dtype=%s", *c, *c, *c, layer,
                         dtype);
            check_values(PATTERNS({"dy", VALUES(2, 3)}, {"x", VALUES(1, 2, 3, 4, NAN)},
                                  {"dw", VALUES(100, -100)}, {"dbias", VALUES(1)}),
                         PATTERNS({"dw", VALUES(111, -84)}, {"dbias", VALUES(6)}), 0,
                         "conv dir=bwd_weights c=%d k=%d %s bias=1 accumulate=1 dtype=%s", *c, *c,
                         layer, dtype);
        }
}

TEST(an_empty_sum_still_owes_its_gradient) {
    static const char *const empty[] = {"n=0 in=4x4 kernel=3", "n=0 in=4 kernel=3 transposed=1"};
    for (int i = 0; i < LENGTH(empty); i++)
        for (const int *c = repeat_counts; c < repeat_counts + REPEAT_COUNTS; c++)
            for (int adds = 0; adds <= 1; adds++)
                check_values(PATTERNS({"dw", VALUES(5)}, {"dbias", VALUES(7)}),
                             PATTERNS({"dw", VALUES(5 * adds)}, {"dbias", VALUES(7 * adds)}), 0,
                             "conv dir=bwd_weights c=%d k=%d groups=%d %s bias=1 accumulate=%d "
                             "dtype=%s",
                             *c, *c, random_between(0, 1) ? *c : 1, empty[i], adds, random_type());
    check_exact_case("conv dir=bwd_weights c=3 k=5 in=0 kernel=1 pad=2 bias=1");
    check_exact_case("conv dir=bwd_weights c=0 k=5 in=4 kernel=1 bias=1");
    check_exact_case("conv dir=bwd_weights c=3 k=0 in=4 kernel=1 bias=1");
    check_exact_case("conv dir=bwd_data c=3 k=0 in=4 kernel=3");
    check_exact_case("conv dir=bwd_data n=0 c=3 k=5 in=4 kernel=3");
}

TEST(the_bias_needs_no_weights) {
    for (int trial = 0; trial < 12; trial++)
        check_exact_case("conv dir=bwd_weights c=1 k=%d %s weights=0 bias=1 dtype=%s",
                         random_between(1, 70), random_geometry(), random_type());
}

TEST(long_sums_are_blocked_and_made_in_f32) {
    check_values(PATTERNS({"dy", VALUES(1)}, {"x", VALUES(1)}),
                 PATTERNS({"dw", VALUES(4096)}, {"dbias", VALUES(4096)}), 0,
                 "conv dir=bwd_weights n=4 c=3 k=9 in=32x32 kernel=1 bias=1 dtype=bf16");
    /* That of docs/numerics.md for so many terms. One accumulator errs by 20 times as much. */
    const double bound = (2 + 2 * sqrt(65536)) * 0x1p-24;
    for (int groups = 1; groups <= 2; groups++)
        check_values(PATTERNS({"dy", VALUES(0.1)}, {"x", VALUES(1)}),
                     PATTERNS({"dw", VALUES(6553.6)}, {"dbias", VALUES(6553.6)}), bound,
                     "conv dir=bwd_weights n=65536 c=2 k=2 groups=%d in=1 kernel=1 bias=1", groups);
}

TEST(nan_and_infinity_stay_in_their_channels) {
    static const char *const layers[] = {"c=16 k=16", "c=16 k=16 groups=16", "c=16 k=16 groups=4",
                                         "c=3 k=16 stride=2"};
    for (int i = 0; i < 4 * LENGTH(layers); i++) {
        workload w;
        make_workload(&w, "conv dir=%s n=2 %s in=9x9 kernel=3 pad=1 dtype=%s", directions[i % 2],
                      layers[i / 4], i % 4 < 2 ? "f32" : "f16");
        set_element(tensor_named(&w.before, "dy"), 100, NAN);
        set_element(tensor_named(&w.before, "dy"), 200, INFINITY);
        if (i % 2)
            set_element(tensor_named(&w.before, "x"), 81 + 80, -INFINITY);
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

typedef struct first_run {
    int64_t count;
    double *values;
} first_run;

static bool matches_first_run(workload *w, const instance *after, const ops_choice *choice,
                              void *state) {
    (void)w, (void)choice;
    first_run *first = state;
    const ops_tensor *dw = tensor_named(after, "dw"), *dbias = tensor_named(after, "dbias");
    int64_t weights = ops_tensor_elements(dw), count = weights + ops_tensor_elements(dbias);
    first->values = first->values ? first->values : must_allocate((size_t)count, sizeof(double));
    for (int64_t i = 0; i < count; i++) {
        double value = i < weights ? get_element(dw, i) : get_element(dbias, i - weights);
        if (i == first->count)
            first->values[first->count++] = value;
        if (value != first->values[i])
            return FAILED("element %lld differs from that of the first run", (long long)i);
    }
    return true;
}

static void make_on(workload *w, ops_context *on, const char *line) {
    ops_case *model = parse_case("%s", line);
    MUST(workload_create(w, on, model, PLACE_BEFORE_GUARD) && workload_fill(w, DATA_RANDOM, 1));
    ops_case_destroy(model);
}

static const char *const long_sums[] = {
    "conv dir=bwd_weights n=5 c=9 k=50 in=30x30 kernel=1x3 pad=1 bias=1",
    "conv dir=bwd_weights n=5 c=16 k=16 groups=16 in=30x30 kernel=3 pad=1 bias=1 dtype=f16 "
    "dw.dtype=f32 dbias.dtype=f32"};

TEST(reproducible_math_gives_the_same_bits_for_any_threads_and_configuration) {
    for (int i = 0; i < LENGTH(long_sums); i++) {
        char line[OPS_LINE_SIZE];
        snprintf(line, sizeof line, "%s reproducible=1", long_sums[i]);
        first_run first = {0};
        for (int threads = 1; threads <= 7; threads += 3) {
            ops_context_options options = test_options();
            options.threads = threads;
            ops_context *other;
            MUST(succeeded(NULL, ops_context_create(&options, &other)));
            workload w;
            make_on(&w, other, line);
            for_each_solver(&w, matches_first_run, &first);
            workload_destroy(&w);
            ops_context_destroy(other);
        }
        free(first.values);
    }
}

static bool repeats_itself(workload *w, const instance *after, const ops_choice *choice,
                           void *state) {
    (void)state;
    first_run first = {0};
    bool same = matches_first_run(w, after, choice, &first) &&
                succeeded(w->context, workload_run(w)) && (after = workload_fetch(w, true)) &&
                matches_first_run(w, after, choice, &first);
    free(first.values);
    return same;
}

TEST(every_run_gives_the_same_bits) {
    for (int i = 0; i < LENGTH(long_sums); i++) {
        workload w;
        make_on(&w, context, long_sums[i]);
        for_each_solver(&w, repeats_itself, NULL);
        workload_destroy(&w);
    }
}

TEST(every_gradient_runs_without_a_workspace) {
    static const char *const layers[] = {"c=70 k=70 in=6x6 kernel=3",
                                         "c=3 k=8 in=70x70 kernel=3 stride=2 layout=nchw dtype=f16",
                                         "c=70 k=70 groups=70 in=14x14 kernel=13 reproducible=1"};
    ops_context_options options = test_options();
    options.workspace_limit = 0;
    ops_context *bare;
    MUST(succeeded(NULL, ops_context_create(&options, &bare)));
    for (int i = 0; i < 2 * LENGTH(layers); i++) {
        char line[OPS_LINE_SIZE];
        snprintf(line, sizeof line, "conv dir=%s n=4 %s", directions[i % 2], layers[i / 2]);
        workload w;
        make_on(&w, bare, line);
        ops_choice choice = ops_choice_defaults();
        MUST(succeeded(bare, ops_query(bare, ops_case_args(w.live.call), &choice)));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
    ops_context_destroy(bare);
}

TEST(errors_name_the_argument_and_the_rule) {
    static const char *const refusals[][2] = {
        {"bwd_data dy.shape=1x6x4x3", "dy's shape (1x6x4x3) must be 1x6x3x3"},
        {"bwd_data w.shape=6x2x3x3", "w's shape (6x2x3x3) must be 6x4x3x3"},
        {"bwd_data dx.shape=4x5", "dx's shape (4x5) must be N, C and one to three"},
        {"bwd_data groups=2 dy.shape=1x5x3x3", "groups (2) must divide the channels of dy (5)"},
        {"bwd_data dilation=3", "larger than the padded input (5)"},
        {"bwd_weights dw.shape=6x4x3", "dw's shape (6x4x3) and dy's"},
        {"bwd_weights dbias.shape=4", "dbias's shape (4) must be 6"},
        {"bwd_weights weights=0", "dw or dbias is required"},
        {"bwd_weights weights=0 bias=1 x.shape=1x4x5x5", "x is given, but dw is not"},
        {"bwd_weights dw.strides=0x1x12x4", "is an output, so its elements must differ"},
    };
    for (int i = 0; i < LENGTH(refusals); i++) {
        char line[OPS_LINE_SIZE];
        snprintf(line, sizeof line, "conv c=4 k=6 in=5x5 kernel=3 dir=%s", refusals[i][0]);
        assert_refused(line, refusals[i][1]);
    }
    ops_case *mixed = parse_case("conv dir=bwd_weights c=4 k=6 in=5 kernel=3 x.dtype=f16");
    ops_choice choice = ops_choice_defaults();
    assert_int_equal(ops_query(context, ops_case_args(mixed), &choice), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(context), "dy (f32) and x (f16) must have one type");
    ops_case_destroy(mixed);
}
