/* Whatever a file holds, the choices that load can be saved and loaded again, and a call runs. */
#include "tests/fuzz/input.h"

#include <stdio.h>
#include <unistd.h>

static void check_saving(ops_tuning_cache *cache) {
    char path[64];
    snprintf(path, sizeof path, "/dev/shm/libops-fuzz-%d.txt", getpid());
    ops_tuning_cache *again;
    PROPERTY(ops_tuning_cache_save(cache, path) == OPS_OK);
    PROPERTY(ops_tuning_cache_create(&again) == OPS_OK);
    PROPERTY(ops_tuning_cache_load(again, path) == OPS_OK);
    PROPERTY(ops_tuning_cache_count(again) == ops_tuning_cache_count(cache));
    ops_tuning_cache_destroy(again);
    unlink(path);
}

static void check_call(const ops_context_options *options) {
    float value = 3, result = 0;
    ops_tensor a = ops_tensor_matrix(OPS_F32, &value, 1, 1);
    ops_tensor y = ops_tensor_matrix(OPS_F32, &result, 1, 1);
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = gemm.b = &a, gemm.y = &y;
    ops_context *context;
    PROPERTY(ops_context_create(options, &context) == OPS_OK);
    PROPERTY(ops_gemm(context, &gemm) == OPS_OK && result == 9);
    ops_context_destroy(context);
}

bool try_input(const uint8_t *data, size_t size) {
    ops_context_options options = ops_context_defaults();
    options.threads = 1;
    PROPERTY(ops_tuning_cache_create(&options.tuning_cache) == OPS_OK);
    ops_status status = ops_tuning_cache_load(options.tuning_cache, as_file(data, size));
    PROPERTY(status == OPS_OK || *ops_last_error(NULL));
    if (ops_tuning_cache_count(options.tuning_cache) > 0)
        check_saving(options.tuning_cache);
    check_call(&options);
    ops_tuning_cache_destroy(options.tuning_cache);
    return status == OPS_OK;
}
