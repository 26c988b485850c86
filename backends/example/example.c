/* A whole backend, to start your own from: f32 GEMM with any strides, a bias and ReLU. Build it
 * with
 *
 *     cc -shared -fPIC -O2 $(pkg-config --cflags ops) example.c -o example.so
 *
 * It needs only the headers. docs/backends.md describes the interface. */
#include <ops/ops.h>

#include <stdio.h>
#include <stdlib.h>

/* Whatever does not depend on the data pointers is worked out once, in prepare(). */
typedef struct gemm_plan {
    int64_t m, n, k;
    int64_t bias_step;
} gemm_plan;

static ops_status fail(ops_backend_session *session, ops_status status, const char *why) {
    snprintf(session->message, sizeof session->message, "%s", why);
    return status;
}

static int is_f32(const ops_tensor *t, int rank) {
    return t->dtype == OPS_F32 && t->rank == rank;
}

/* The arguments are valid, so all that is left is to decline what this backend cannot do. Declining
 * is never a failure, but ignoring an argument is. */
static const char *objection(const ops_gemm_args *g) {
    if (!is_f32(g->a, 2) || !is_f32(g->b, 2) || !is_f32(g->y, 2))
        return "it takes only single f32 matrices";
    if (g->bias && !is_f32(g->bias, 1))
        return "a bias must be an f32 vector";
    if (g->scale || g->residual)
        return "it has no scale and no residual";
    if (g->act != OPS_ACT_NONE && g->act != OPS_ACT_RELU)
        return "its only activation is ReLU";
    return NULL;
}

static ops_status prepare(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    if (((const ops_args *)args)->kind != OPS_KIND_GEMM)
        return fail(session, OPS_UNSUPPORTED, "it has only GEMM");
    const ops_gemm_args *g = args;
    if (objection(g))
        return fail(session, OPS_UNSUPPORTED, objection(g));

    gemm_plan *p = plan->state = malloc(sizeof *p);
    if (!p)
        return fail(session, OPS_OUT_OF_MEMORY, "out of memory");
    p->m = g->y->shape[0];
    p->n = g->y->shape[1];
    p->k = g->alpha == 0 ? 0 : g->a->shape[1]; /* alpha = 0 never reads the factors */
    /* An axis of size 1 broadcasts, whatever its stride. */
    p->bias_step = g->bias && g->bias->shape[0] > 1 ? g->bias->strides[0] : 0;

    /* The zeros in plan->numerics declare plain f32. A unit that rounds its factors to bf16 would
     * set input_bits to 8 here, and be held to the bounds of that class. */
    snprintf(plan->algorithm, sizeof plan->algorithm, "three loops");
    return OPS_OK;
}

static float *element(const ops_tensor *matrix, int64_t row, int64_t col) {
    return (float *)matrix->data + row * matrix->strides[0] + col * matrix->strides[1];
}

static ops_status run(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    (void)session;
    const ops_gemm_args *g = args;
    const gemm_plan *p = plan->state;
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j++) {
            float sum = 0, *y = element(g->y, i, j);
            for (int64_t step = 0; step < p->k; step++)
                sum += *element(g->a, i, step) * *element(g->b, step, j);
            sum *= g->alpha;
            if (g->bias)
                sum += ((const float *)g->bias->data)[j * p->bias_step];
            if (g->beta != 0) /* beta = 0 never reads y, which may hold NaN */
                sum += g->beta * *y;
            *y = g->act == OPS_ACT_RELU && sum < 0 ? 0 : sum; /* fmaxf() would lose a NaN */
        }
    }
    return OPS_OK;
}

static void release(ops_backend_session *session, ops_backend_plan *plan) {
    (void)session;
    free(plan->state);
}

const ops_backend *ops_backend_entry(void) {
    static const ops_backend backend = {.size = sizeof backend,
                                        .device = OPS_DEVICE_CPU,
                                        .name = "example",
                                        .prepare = prepare,
                                        .run = run,
                                        .release = release};
    return &backend;
}
