/* Any CBLAS library as a peer for f32 GEMM: cblas:/path/to/libopenblas.so.
 *
 * It gets its best: sgemv for one row or column, MKL's packed weights and batched call where the
 * library has them, and a bias as the value that the product adds to. BLAS has no activations. */
#include "backends/common.h"

#include <dlfcn.h>
#include <limits.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_MAJOR = 101, NO_TRANS = 111, TRANS = 112, MKL_PACKED = 151, MKL_B_MATRIX = 162 };

typedef struct library {
    void (*sgemm)(int order, int ta, int tb, int m, int n, int k, float alpha, const float *a,
                  int lda, const float *b, int ldb, float beta, float *c, int ldc);
    void (*sgemv)(int order, int trans, int m, int n, float alpha, const float *a, int lda,
                  const float *x, int x_step, float beta, float *y, int y_step);
    /* The rest may be null. */
    size_t (*pack_size)(int which, int m, int n, int k);
    void (*pack)(int order, int which, int trans, int m, int n, int k, float alpha,
                 const float *from, int ld, float *to);
    void (*compute)(int order, int ta, int tb, int m, int n, int k, const float *a, int lda,
                    const float *b, int ldb, float beta, float *c, int ldc);
    void (*batch)(int order, int ta, int tb, int m, int n, int k, float alpha, const float *a,
                  int lda, int a_step, const float *b, int ldb, int b_step, float beta, float *c,
                  int ldc, int c_step, int count);
} library;

typedef struct blas_matrix {
    int trans, ld, batch_step;
} blas_matrix;

typedef struct gemm_plan {
    int m, n, k, batches;
    blas_matrix a, b, y;
    float *packed;
} gemm_plan;

static ops_status open_library(ops_backend_session *session) {
    if (!*session->argument)
        return BACKEND_FAIL(session, OPS_INVALID_ARGUMENT,
                            "name a library, as in cblas:/usr/lib/libopenblas.so");
    /* MKL would otherwise start a second OpenMP runtime, whose threads fight the first's. */
    setenv("MKL_THREADING_LAYER", "GNU", 0);
    omp_set_num_threads(session->threads);
    void *handle = dlopen(session->argument, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return BACKEND_FAIL(session, OPS_IO_ERROR, "%s", dlerror());

    library found;
    *(void **)&found.sgemm = dlsym(handle, "cblas_sgemm");
    *(void **)&found.sgemv = dlsym(handle, "cblas_sgemv");
    *(void **)&found.pack_size = dlsym(handle, "cblas_sgemm_pack_get_size");
    *(void **)&found.pack = dlsym(handle, "cblas_sgemm_pack");
    *(void **)&found.compute = dlsym(handle, "cblas_sgemm_compute");
    *(void **)&found.batch = found.compute ? dlsym(handle, "cblas_sgemm_batch_strided") : NULL;
    if (!found.sgemm || !found.sgemv)
        return DECLINE(session, "%s lacks cblas_sgemm or cblas_sgemv", session->argument);

    void (*set_threads)(int);
    const char *(*configuration)(void);
    *(void **)&set_threads = dlsym(handle, "openblas_set_num_threads");
    *(void **)&configuration = dlsym(handle, "openblas_get_config");
    if (set_threads)
        set_threads(session->threads);
    snprintf(session->version, sizeof session->version, "%s",
             configuration   ? configuration()
             : found.compute ? "MKL"
                             : "a CBLAS library");
    session->state = malloc(sizeof found);
    if (!session->state)
        return BACKEND_FAIL(session, OPS_OUT_OF_MEMORY, "out of memory");
    *(library *)session->state = found;
    return OPS_OK;
}

static void close_library(ops_backend_session *session) {
    free(session->state);
}

static bool describe(const ops_tensor *t, blas_matrix *m) {
    int64_t rows = t->shape[t->rank - 2], cols = t->shape[t->rank - 1];
    int64_t row = t->strides[t->rank - 2], col = t->strides[t->rank - 1];
    bool by_rows = (col == 1 || cols == 1) && (row >= cols || rows == 1);
    bool by_cols = (row == 1 || rows == 1) && (col >= rows || cols == 1);
    int64_t step = t->rank == 3 && t->shape[0] > 1 ? t->strides[0] : 0;
    *m = (blas_matrix){by_rows ? NO_TRANS : TRANS,
                       (int)(by_rows ? (rows > 1 ? row : cols) : (cols > 1 ? col : rows)),
                       (int)step};
    return t->dtype == OPS_F32 && t->rank <= 3 && (by_rows || by_cols) && step >= 0 &&
           ops_tensor_elements(t) > 0 && ops_tensor_bytes(t, NULL) / sizeof(float) <= INT_MAX;
}

static bool is_plain_bias(const ops_gemm_args *g, int n) {
    const ops_tensor *bias = g->bias;
    return bias->dtype == OPS_F32 && bias->rank == 1 && bias->shape[0] == n &&
           bias->strides[0] == 1 && g->beta == 0;
}

static ops_status prepare(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const library *blas = session->state;
    const ops_gemm_args *g = args;
    gemm_plan p = {0};
    if (g->kind != OPS_KIND_GEMM)
        return DECLINE(session, "BLAS has only GEMM");
    if (g->reproducible)
        return DECLINE(session, "BLAS does not promise the same bits in every batch");
    if (!describe(g->a, &p.a) || !describe(g->b, &p.b) || !describe(g->y, &p.y) ||
        p.y.trans != NO_TRANS)
        return DECLINE(session, "BLAS needs f32 matrices with a unit stride, and y in rows");
    p.m = (int)g->y->shape[g->y->rank - 2], p.n = (int)g->y->shape[g->y->rank - 1];
    p.k = (int)g->a->shape[g->a->rank - 1], p.batches = g->y->rank == 3 ? (int)g->y->shape[0] : 1;
    if (g->scale || g->residual || g->act != OPS_ACT_NONE || (g->bias && !is_plain_bias(g, p.n)))
        return DECLINE(session, "BLAS has no epilogue but alpha, and beta or a bias");

    plan->state = malloc(sizeof p);
    if (!plan->state)
        return BACKEND_FAIL(session, OPS_OUT_OF_MEMORY, "out of memory");
    if (plan->constant_weights && blas->compute && p.m > 1 && p.batches == 1)
        p.packed = aligned_alloc(4096, (blas->pack_size(MKL_B_MATRIX, p.m, p.n, p.k) | 4095) + 1);
    if (p.packed)
        blas->pack(ROW_MAJOR, MKL_B_MATRIX, p.b.trans, p.m, p.n, p.k, g->alpha, g->b->data, p.b.ld,
                   p.packed);
    snprintf(plan->algorithm, sizeof plan->algorithm, "%s",
             p.packed               ? "sgemm_compute"
             : p.m == 1 || p.n == 1 ? "sgemv"
                                    : "sgemm");
    *(gemm_plan *)plan->state = p;
    return OPS_OK;
}

static void multiply(const library *blas, const gemm_plan *p, float alpha, const float *a,
                     const float *b, float beta, float *y) {
    bool a_rows = p->a.trans == NO_TRANS, b_rows = p->b.trans == NO_TRANS;
    if (p->packed)
        blas->compute(ROW_MAJOR, p->a.trans, MKL_PACKED, p->m, p->n, p->k, a, p->a.ld, p->packed,
                      p->b.ld, beta, y, p->y.ld);
    else if (p->m == 1)
        blas->sgemv(ROW_MAJOR, b_rows ? TRANS : NO_TRANS, b_rows ? p->k : p->n,
                    b_rows ? p->n : p->k, alpha, b, p->b.ld, a, a_rows ? 1 : p->a.ld, beta, y, 1);
    else if (p->n == 1)
        blas->sgemv(ROW_MAJOR, p->a.trans, a_rows ? p->m : p->k, a_rows ? p->k : p->m, alpha, a,
                    p->a.ld, b, b_rows ? p->b.ld : 1, beta, y, p->y.ld);
    else
        blas->sgemm(ROW_MAJOR, p->a.trans, p->b.trans, p->m, p->n, p->k, alpha, a, p->a.ld, b,
                    p->b.ld, beta, y, p->y.ld);
}

static ops_status run(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const library *blas = session->state;
    const ops_gemm_args *g = args;
    const gemm_plan *p = plan->state;
    const float *a = g->a->data, *b = g->b->data;
    float *y = g->y->data, beta = g->bias ? 1 : g->beta;
    for (int i = 0; g->bias && i < p->batches * p->m; i++)
        memcpy(y + i / p->m * p->y.batch_step + i % p->m * p->y.ld, g->bias->data,
               (size_t)p->n * sizeof *y);
    if (blas->batch && p->batches > 1 && p->a.batch_step >= p->m * p->k &&
        p->b.batch_step >= p->k * p->n && p->y.batch_step >= p->m * p->y.ld) {
        blas->batch(ROW_MAJOR, p->a.trans, p->b.trans, p->m, p->n, p->k, g->alpha, a, p->a.ld,
                    p->a.batch_step, b, p->b.ld, p->b.batch_step, beta, y, p->y.ld, p->y.batch_step,
                    p->batches);
        return OPS_OK;
    }
    for (int i = 0; i < p->batches; i++)
        multiply(blas, p, g->alpha, a + i * p->a.batch_step, b + i * p->b.batch_step, beta,
                 y + i * p->y.batch_step);
    return OPS_OK;
}

static void release(ops_backend_session *session, ops_backend_plan *plan) {
    (void)session;
    free(((gemm_plan *)plan->state)->packed);
    free(plan->state);
}

const ops_backend *ops_backend_entry(void) {
    static const ops_backend backend = {.size = sizeof backend,
                                        .device = OPS_DEVICE_CPU,
                                        .name = "cblas",
                                        .open = open_library,
                                        .close = close_library,
                                        .prepare = prepare,
                                        .run = run,
                                        .release = release};
    return &backend;
}
