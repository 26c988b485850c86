/* A backend with one deliberate fault, wrong:FAULT, that tests the checker. With ",declared" after
 * the fault it owns up to its precision. Most faults are in a plain GEMM; the others alter a call,
 * or its result, around the reference. */
#include "backends/common.h"

#include <ops/act.h>

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* clang-format off */
#define EACH_FAULT(X)                                                                              \
    X(none)                                                                                        \
    X(tail)            /* drops the terms after the last whole eight */                           \
    X(last_column)     /* does that only in a last column that stands alone */                    \
    X(f16_sums) X(tf32) X(bf16)                                                                    \
    X(truncated_sums) X(truncated_output)                                                          \
    X(one_bad)         /* one element in a million is off by a ten-thousandth */                  \
    X(unwritten)       /* skips the last element */                                               \
    X(overrun) X(underrun) X(overread) X(gaps) X(clobbered_input)                                  \
    X(stale_input)     /* keeps the first element of a from prepare() */ \
    X(reads_output)    /* computes 0 * y */                                                        \
    X(lost_nan)        /* has ReLU as fmax() */                                                    \
    X(batch_order)     /* sums backwards for a single row */                                       \
    X(rounding_mode) X(crash) X(hang) X(exit) X(error) X(chatter) X(declines)                      \
    X(pad)             /* pads one too many before, and one too few after */                       \
    X(gelu)            /* swaps the two forms */                                                   \
    X(bf16_output)     /* rounds any operator's f32 result to bf16 */
/* clang-format on */

#define ENUMERATOR(name) FAULT_##name,
#define NAME(name) #name,
typedef enum fault { EACH_FAULT(ENUMERATOR) FAULTS } fault;
static const char *const fault_names[] = {EACH_FAULT(NAME)};

enum { F16_BITS = 11, BF16_BITS = 8, F32_BITS = 24, VECTOR = 8, MILLION = 1000000 };

typedef struct state {
    fault fault;
    bool declared;
    float kept;
    ops_context *reference;
} state;

static ops_status open_backend(ops_backend_session *session) {
    const char *argument = session->argument;
    size_t length = strcspn(argument, ",");
    state s = {.declared = !strcmp(argument + length, ",declared")};
    while (s.fault < FAULTS &&
           (strncmp(argument, fault_names[s.fault], length) != 0 || fault_names[s.fault][length]))
        s.fault++;
#define LISTED(name) " " #name
    if (s.fault == FAULTS || (argument[length] && !s.declared))
        return BACKEND_FAIL(session, OPS_INVALID_ARGUMENT,
                            "name a fault, as in wrong:tail, of these:" EACH_FAULT(LISTED));
    ops_context_options options = ops_context_defaults();
    options.device = OPS_DEVICE_REFERENCE;
    if (ops_context_create(&options, &s.reference) != OPS_OK ||
        !(session->state = malloc(sizeof s))) {
        ops_context_destroy(s.reference);
        return BACKEND_FAIL(session, OPS_OUT_OF_MEMORY, "out of memory");
    }
    *(state *)session->state = s;
    return OPS_OK;
}

static void close_backend(ops_backend_session *session) {
    ops_context_destroy(((state *)session->state)->reference);
    free(session->state);
}

static bool is_plain_gemm(const void *args) {
    const ops_gemm_args *g = args;
    return ((const ops_args *)args)->kind == OPS_KIND_GEMM && g->y->rank == 2 && !g->scale &&
           !g->bias && !g->residual && g->act <= OPS_ACT_RELU && ops_tensor_elements(g->y) > 0;
}

static bool is_around_reference(fault f, const void *args) {
    return f >= FAULT_pad || (f == FAULT_none && !is_plain_gemm(args));
}

static ops_status prepare(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    state *s = session->state;
    if (is_around_reference(s->fault, args))
        return OPS_OK;
    if (s->fault == FAULT_declines || !is_plain_gemm(args))
        return DECLINE(session, "this fault is in plain GEMM only");
    const ops_tensor *a = ((const ops_gemm_args *)args)->a;
    s->kept = a->data ? (float)ops_element_get(a->dtype, a->data, 0) : 0;
    if (s->declared) {
        plan->numerics.input_bits = s->fault == FAULT_tf32   ? F16_BITS
                                    : s->fault == FAULT_bf16 ? BF16_BITS
                                                             : 0;
        plan->numerics.accumulator_bits = s->fault == FAULT_f16_sums ? F16_BITS : 0;
    }
    return OPS_OK;
}

static double keep_bits(double value, int bits, double (*make_whole)(double)) {
    int exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(make_whole(ldexp(fraction, bits)), exponent - bits);
}

static double at(const ops_tensor *t, int64_t row, int64_t col) {
    return ops_element_get(t->dtype, t->data, row * t->strides[0] + col * t->strides[1]);
}

static double dot(const state *s, const ops_gemm_args *g, int64_t i, int64_t j) {
    fault f = s->fault;
    int64_t depth = g->alpha == 0 ? 0 : g->a->shape[1], n = g->y->shape[1];
    if (f == FAULT_tail || (f == FAULT_last_column && n % VECTOR == 1 && j == n - 1))
        depth -= depth % VECTOR;
    int input_bits = f == FAULT_tf32 ? F16_BITS : f == FAULT_bf16 ? BF16_BITS : 0;
    double sum = 0;
    for (int64_t step = 0; step < depth; step++) {
        int64_t p = f == FAULT_batch_order && g->y->shape[0] == 1 ? depth - 1 - step : step;
        double a = f == FAULT_stale_input && i + p == 0 ? s->kept : at(g->a, i, p);
        double b = at(g->b, p, j);
        sum += input_bits ? keep_bits(a, input_bits, rint) * keep_bits(b, input_bits, rint) : a * b;
        sum = f == FAULT_f16_sums         ? keep_bits(sum, F16_BITS, rint)
              : f == FAULT_truncated_sums ? keep_bits(sum, F32_BITS, trunc)
                                          : (float)sum;
    }
    return sum;
}

static void multiply(const state *s, const ops_gemm_args *g) {
    fault f = s->fault;
    const ops_tensor *y = g->y;
    int64_t n = y->shape[1], count = ops_tensor_elements(y);
    for (int64_t position = 0; position < count - (f == FAULT_unwritten); position++) {
        int64_t i = position / n, j = position % n;
        double value = g->alpha * dot(s, g, i, j);
        if (g->beta != 0 || f == FAULT_reads_output)
            value += g->beta * at(y, i, j);
        if (g->act == OPS_ACT_RELU)
            value = f == FAULT_lost_nan ? fmax(value, 0) : value < 0 ? 0 : value;
        if (f == FAULT_one_bad && position % MILLION == MILLION / 3)
            value += 1e-4;
        if (f == FAULT_truncated_output && y->dtype != OPS_F32)
            value = keep_bits(value, y->dtype == OPS_F16 ? F16_BITS : BF16_BITS, trunc);
        ops_element_set(y->dtype, y->data, i * y->strides[0] + j * y->strides[1], value);
    }
}

static char *end_of(const ops_tensor *t) {
    size_t before, bytes = ops_tensor_bytes(t, &before);
    return (char *)t->data - before + bytes;
}

static ops_status misbehave(ops_backend_session *session, fault f, const ops_gemm_args *g) {
    const ops_tensor *y = g->y;
    switch (f) {
    case FAULT_overrun: *end_of(y) = 0; break;
    case FAULT_underrun: end_of(y)[-1 - (ptrdiff_t)ops_tensor_bytes(y, NULL)] = 0; break;
    case FAULT_overread: (void)*(volatile char *)end_of(g->b); break;
    case FAULT_clobbered_input:
        if (g->a->data)
            *(char *)g->a->data ^= 1;
        break;
    case FAULT_gaps:
        if (y->shape[0] > 1 && y->strides[0] > y->shape[1] && y->strides[1] == 1)
            ops_element_set(y->dtype, y->data, y->shape[1], 0);
        break;
    case FAULT_rounding_mode: fesetround(FE_TOWARDZERO); break;
    case FAULT_chatter: puts("chatter"); break;
    case FAULT_error: return BACKEND_FAIL(session, OPS_DEVICE_ERROR, "<the \"chip\" & \x01\xff>");
    default: break;
    }
    if (y->shape[1] > VECTOR) { /* so that smaller cases show the checker going on */
        if (f == FAULT_crash)
            abort();
        if (f == FAULT_exit)
            _exit(0);
        if (f == FAULT_hang)
            pause();
    }
    return OPS_OK;
}

static void swap_gelus(ops_activation *act) {
    *act = *act == OPS_ACT_GELU        ? OPS_ACT_GELU_TANH
           : *act == OPS_ACT_GELU_TANH ? OPS_ACT_GELU
                                       : *act;
}

static void round_outputs(const ops_case *c) {
    const ops_operand *operand;
    for (int i = 0; (operand = ops_case_operand(c, i)); i++) {
        const ops_tensor *t = operand->tensor;
        if (operand->role == OPS_ROLE_INPUT || t->dtype != OPS_F32)
            continue;
        for (int64_t position = 0; position < ops_tensor_elements(t); position++) {
            float *element = t->data;
            for (int64_t axis = t->rank - 1, rest = position; axis >= 0; rest /= t->shape[axis--])
                element += rest % t->shape[axis] * t->strides[axis];
            *element = (float)keep_bits(*element, BF16_BITS, rint);
        }
    }
}

static ops_status run_altered(const state *s, const void *original) {
    ops_case *copy;
    ops_status status = ops_case_from_args(original, &copy);
    if (status != OPS_OK)
        return status;
    void *args = (void *)ops_case_args(copy);
    ops_kind kind = ((const ops_args *)args)->kind;
    ops_conv_args *conv = args;
    if (s->fault == FAULT_pad && kind == OPS_KIND_CONV && conv->pad_after[0] > 0)
        conv->pad_before[0]++, conv->pad_after[0]--;
    if (s->fault == FAULT_gelu && kind == OPS_KIND_GEMM)
        swap_gelus(&((ops_gemm_args *)args)->act);
    if (s->fault == FAULT_gelu && kind == OPS_KIND_ACT)
        swap_gelus(&((ops_act_args *)args)->act);
    status = ops_run(s->reference, args);
    if (s->fault == FAULT_bf16_output)
        round_outputs(copy);
    ops_case_destroy(copy);
    return status;
}

static ops_status run(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    (void)plan;
    const state *s = session->state;
    if (is_around_reference(s->fault, args))
        return run_altered(s, args);
    multiply(s, args);
    return misbehave(session, s->fault, args);
}

const ops_backend *ops_backend_entry(void) {
    static const ops_backend backend = {.size = sizeof backend,
                                        .device = OPS_DEVICE_CPU,
                                        .name = "wrong",
                                        .open = open_backend,
                                        .close = close_backend,
                                        .prepare = prepare,
                                        .run = run};
    return &backend;
}
