#include "tests/examples.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 48, MAX_SOLVERS = 32, ONE_VARIATION_IN = 3 };

/* A batch that repeats itself gives each item the same result, so batchnorm's examples leave out
 * what counts the items. Sizes are whole vectors, which the fastest GPU kernels need. */
/* clang-format off */
#define REQUANTIZED " dtype=u8 x_scale=1 x_zero_point=1 scale=1 bias=1 output=u8 y_scale=1"
static const char *const formats[] = {
    "gemm m=%lld n=40 k=24 bias=1 beta=2",
    "gemm m=%lld n=8 k=1032 tb=1 residual=1",
    "gemm batch=%lld m=9 n=16 k=8 packed=1 b.shape=8x16",
    "gemm batch=%lld m=16 n=8 k=8 ta=1",
    "gemm m=%lld n=32 k=128 tb=1 weights=u4 group_size=32 b_zero_point=1",
    "gemm m=%lld n=32 k=128 tb=1 weights=s4 group_size=32 packed=1",
    "gemm m=%lld n=16 k=64 tb=1 dtype=u8 a_scale=row a_zero_point=row scale=1 output=f16",
    "gemm m=%lld n=16 k=64 tb=1 dtype=e4m3 a_scale=1 scale=1 output=bf16",
    "conv n=%lld c=16 k=16 in=6x5 kernel=3 pad=1 bias=1 residual=1 packed=0",
    "conv n=%lld c=16 k=8 in=4x6 kernel=1 beta=1 layout=nchw packed=0",
    "conv n=%lld c=64 k=8 in=4x3 kernel=1",
    "conv n=%lld c=3 k=16 in=9x8 kernel=7 stride=2 pad=3 act=relu",
    "conv n=%lld c=16 k=16 groups=16 in=6x5 kernel=3 pad=1 packed=0",
    "conv n=%lld c=32 k=32 groups=8 in=4x5 kernel=3 pad=1",
    "conv n=%lld c=2 k=1 in=9x40 kernel=3 pad=1 layout=nchw",
    "conv n=%lld c=3 k=3 groups=3 in=9x5 kernel=3 pad=1 bias=1 layout=nchw",
    "conv n=%lld c=8 k=8 in=3x2x3 kernel=2 stride=2 transposed=1",
    ("conv n=%lld c=16 k=16 in=6x5 kernel=3 pad=1 packed=0" REQUANTIZED),
    ("conv n=%lld c=16 k=16 groups=16 in=6x5 kernel=3 pad=1" REQUANTIZED),
    "conv dir=bwd_data n=%lld c=16 k=16 in=6x5 kernel=3 pad=1 accumulate=1",
    "conv dir=bwd_data n=%lld c=3 k=16 in=10x8 kernel=7 stride=2 pad=3",
    "conv dir=bwd_weights n=%lld c=64 k=64 in=3x4 kernel=3 pad=1 bias=1 accumulate=1",
    "conv dir=bwd_weights n=%lld c=16 k=16 groups=16 in=6x5 kernel=3 pad=1",
    "conv dir=bwd_weights n=%lld c=3 k=16 in=10x8 kernel=7 stride=2 pad=3",
    "pool mode=max n=%lld c=16 in=6x5 kernel=3 stride=2 pad=1",
    "pool mode=max n=%lld c=3 in=6x16 kernel=2 stride=2 indices=1 layout=nchw",
    "pool mode=max n=%lld c=3 in=6x16 kernel=3 pad=1 layout=nchw",
    "pool mode=avg n=%lld c=32 in=7x7 out=1",
    "pool mode=avg n=%lld c=5 in=7x7 out=1 layout=nchw",
    "pool mode=avg n=%lld c=32 in=6x5 kernel=3 pad=1 zero_point=1 dtype=u8",
    "pool dir=bwd mode=max n=%lld c=16 in=6x5 kernel=3 stride=2 pad=1 accumulate=1",
    "pool dir=bwd mode=avg n=%lld c=32 in=7x7 out=1",
    "pool dir=bwd mode=avg n=%lld c=5 in=4x5 out=1 layout=nchw",
    "pool dir=bwd mode=max n=%lld c=2 in=5x18 kernel=3 stride=2 layout=nchw",
    "pool dir=bwd mode=avg n=%lld c=3 in=6x16 kernel=2 stride=2 layout=nchw",
    "act fn=prelu shape=%lldx8x16",
    "act fn=gelu shape=%lldx64 x.inplace=1",
    "act dir=bwd fn=prelu shape=%lldx8x16 accumulate=1",
    "softmax shape=%lldx64",
    "softmax shape=%lldx256 log=1 x.inplace=1",
    "softmax shape=%lldx5x16 axis=1",
    "softmax dir=bwd shape=%lldx64 accumulate=1",
    "softmax dir=bwd shape=%lldx5x16 axis=1",
    "batchnorm mode=infer shape=%lldx16x3x4 act=relu residual=1",
    "batchnorm mode=train shape=%lldx16x3x4 biased_var=1 saved=1 x.inplace=1",
    "batchnorm mode=train shape=%lldx3x4x8 biased_var=1 layout=nchw",
    "batchnorm dir=bwd mode=train shape=%lldx16x3x4 dparams=0",
    "batchnorm dir=bwd mode=infer shape=%lldx3x4x8 layout=nchw",
    "groupnorm shape=%lldx32x3x4 groups=4 act=silu saved=1",
    "groupnorm dir=bwd shape=%lldx32x3x4 groups=4",
    "layernorm shape=%lldx64 residual=1 sum=1 saved=1",
    "layernorm shape=%lldx256 x.inplace=1",
    "layernorm dir=bwd shape=%lldx64 accumulate=1",
    "rmsnorm shape=%lldx64",
    "rmsnorm dir=bwd shape=%lldx64",
    "attention n=%lld heads=3 seq=9 dim=64 causal=1 lse=1",
    "attention n=%lld heads=2 kv_heads=1 seq=1 kv_seq=20 dim=64 key_lengths=1 mask=add",
    "attention dir=bwd n=%lld heads=1 seq=5 dim=64 accumulate=1",
    "rotary n=%lld heads=3 seq=5 dim=16 positions=1",
    "copy shape=%lldx64 y.dtype=s8",
    "copy shape=%lldx16x3x8 to=nhwc",
    "fill shape=%lldx64 value=3",
    "gather shape=9x64 indices=%lld",
    "binary fn=add shape=%lldx3x32 b.shape=32",
    "reduce fn=sum shape=%lldx64",
    "reduce fn=argmax shape=%lldx9x16 axes=1",
    "resize mode=linear n=%lld c=16 in=3x4 out=5x6",
    "preprocess n=%lld in=9x8 out=4x5",
    "quantize shape=%lldx64 per=row dynamic=1",
    "quantize shape=%lldx64 output=u4 group_size=32 zero_point=1",
    "dequantize shape=%lldx64 dtype=s8 output=f16 zero_point=1",
    "dequantize shape=%lldx64 dtype=u4 output=f16 group_size=32",
};
/* clang-format on */

ops_case *example_case(const example *e, int64_t batch) {
    char line[OPS_LINE_SIZE];
    snprintf(line, sizeof line, e->format, (long long)batch);
    return parse_case("%s%s", line, e->type);
}

/* Only FP8 may be missing from a device. */
static bool is_taken(const example *e) {
    ops_case *call = example_case(e, 2);
    ops_choice choice = ops_choice_defaults();
    ops_status status = ops_query(context, ops_case_args(call), &choice);
    ops_case_destroy(call);
    return status != OPS_UNSUPPORTED || !strstr(e->format, "e4m3");
}

void check_examples(bool (*check)(const example *e)) {
    const char *only = getenv("OPS_TEST_EXAMPLES");
    int failures = 0;
    for (int i = 0; i < 2 * LENGTH(formats); i++) {
        example e = {formats[i / 2], i % 2 ? " dtype=f16" : ""};
        bool is_wanted = !only || fnmatch(only, e.format, FNM_EXTMATCH) == 0;
        if (!is_wanted || (*e.type && strstr(e.format, " dtype=")) || !is_taken(&e) || check(&e))
            continue;
        print_error("%s%s (on %s): %s\n", e.format, e.type, ops_context_isa(context), failure());
        failures++;
    }
    assert_int_equal(failures, 0);
}

void make_example(workload *w, const example *e, int64_t batch) {
    ops_case *model = example_case(e, batch);
    MUST(workload_create(w, context, model, PLACE_BEFORE_GUARD) &&
         workload_fill(w, DATA_RANDOM, (uint64_t)random_between(0, 1 << 30)));
    ops_case_destroy(model);
}

bool is_batched(const example *e, int operand) {
    ops_case *two = example_case(e, 2), *three = example_case(e, 3);
    bool grows = ops_case_operand(two, operand)->tensor->shape[0] !=
                 ops_case_operand(three, operand)->tensor->shape[0];
    ops_case_destroy(two);
    ops_case_destroy(three);
    return grows;
}

bool is_full_test(void) {
    return testing_cuda() || getenv("OPS_TEST_FULL");
}

bool is_in_sample(void) {
    return is_full_test() || random_between(1, ONE_VARIATION_IN) == 1;
}

typedef struct solver_names {
    char names[MAX_SOLVERS][OPS_SOLVER_NAME_SIZE];
    int count;
} solver_names;

static void collect(void *state, const ops_choice *choice, const char *refusal) {
    solver_names *all = state;
    if (!refusal && (all->count == 0 || strcmp(all->names[all->count - 1], choice->solver) != 0)) {
        assert_true(all->count < MAX_SOLVERS);
        memcpy(all->names[all->count++], choice->solver, sizeof choice->solver);
    }
}

bool with_each_solver(const ops_case *call, bool (*attempt)(void *state), void *state) {
    solver_names all = {0};
    ops_case *plain;
    MUST(succeeded(NULL, ops_case_copy(call, &plain)));
    ops_case_set_packed(plain, NULL);
    bool fine = succeeded(context, ops_list_solvers(context, ops_case_args(plain),
                                                    ops_case_wants_packing(call), collect, &all));
    ops_case_destroy(plain);
    /* A call with nothing to compute has no solver, and "" forces none. */
    for (int i = 0; fine && (i == 0 || i < all.count); i++)
        fine = (succeeded(context, ops_set_solver(context, all.names[i])) && attempt(state)) ||
               FAILED("%s: %s", all.names[i], failure());
    ops_set_solver(context, NULL);
    return fine;
}

bool run_afresh(workload *w, ops_numerics *numerics) {
    ops_choice choice = ops_choice_defaults();
    bool fine = workload_reset(w) && workload_pack(w) && succeeded(w->context, workload_run(w)) &&
                succeeded(w->context, ops_query(w->context, ops_case_args(w->live.call), &choice));
    *numerics = choice.numerics;
    return fine;
}

bool sample_is_right(workload *w, ops_numerics numerics) {
    ops_judge_options options = ops_judge_defaults();
    options.numerics = numerics, options.samples = SAMPLES;
    ops_verdict verdict;
    if (!workload_judge(w, &options, &verdict))
        return false;
    if (!verdict.passed)
        explain_verdict(&verdict);
    return verdict.passed;
}

bool runs_right(void *w) {
    ops_numerics numerics;
    return run_afresh(w, &numerics) && sample_is_right(w, numerics);
}
