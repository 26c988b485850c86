/* Runs products on a context that belongs to the calling thread. */
#include "multiply.h"

#include <ops/gemm.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t context_key;

static _Noreturn void give_up(const char *reason) {
    fprintf(stderr, "libops_cblas: %s\n", reason);
    abort();
}

static void destroy_context(void *context) {
    ops_context_destroy(context);
}

static void create_key(void) {
    if (pthread_key_create(&context_key, destroy_context) != 0)
        give_up("the process has no thread-specific key left");
}

static ops_context *own_context(void) {
    pthread_once(&key_once, create_key);
    ops_context *context = pthread_getspecific(context_key);
    if (context)
        return context;
    ops_context_options options = ops_context_defaults();
    options.backend = ""; /* a plugin that calls BLAS would come back here */
    if (ops_context_create(&options, &context) != OPS_OK)
        give_up(ops_last_error(NULL));
    if (pthread_setspecific(context_key, context) != 0)
        give_up("out of memory");
    return context;
}

bool multiply(float alpha, ops_tensor a, ops_tensor b, float beta, ops_tensor y) {
    /* Callers that only scale y pass any pointers as the factors. */
    if (alpha == 0)
        a.shape[1] = b.shape[0] = 0;
    if (ops_tensor_elements(&y) == 0 || (a.shape[1] == 0 && beta == 1))
        return true;

    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = &a, gemm.b = &b, gemm.y = &y;
    gemm.alpha = a.shape[1] == 0 ? 0 : alpha;
    gemm.beta = beta;
    ops_context *context = own_context();
    ops_status status = ops_gemm(context, &gemm);
    if (status == OPS_OUT_OF_MEMORY) {
        ops_set_workspace_limit(context, 0);
        status = ops_gemm(context, &gemm);
        ops_set_workspace_limit(context, SIZE_MAX);
    }
    if (status != OPS_OK && status != OPS_INVALID_ARGUMENT)
        give_up(ops_last_error(context));
    return status == OPS_OK;
}
