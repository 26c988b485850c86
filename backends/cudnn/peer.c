#include "peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { F16_BITS = 11, BF16_BITS = 8, TF32_BITS = 11 };

bool complain(const peer *p, const char *format, ...) {
    va_list values;
    va_start(values, format);
#pragma omp critical(message)
    vsnprintf(p->session->message, sizeof p->session->message, format, values);
    va_end(values);
    return false;
}

bool cuda_ok(const peer *p, cudaError_t status) {
    return status == cudaSuccess || complain(p, "CUDA: %s", cudaGetErrorString(status));
}

bool cudnn_ok(const peer *p, cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS)
        return true;
    char detail[OPS_MESSAGE_SIZE] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return complain(p, "%s %s", cudnnGetErrorString(status), detail);
}

bool blas_ok(const peer *p, cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ||
           complain(p, "cuBLASLt: %s", cublasLtGetStatusString(status));
}

void *duplicate(const void *original, size_t size) {
    void *copy = malloc(size);
    if (!copy) {
        fputs("cudnn: out of memory\n", stderr);
        abort();
    }
    return memcpy(copy, original, size);
}

void destroy_step(step *self) {
    if (self && self->release)
        self->release(self);
    free(self);
}

bool run_route(const route *r, const peer *p, const void *args) {
    for (int i = 0; i < MAX_STEPS && r->steps[i]; i++)
        if (!r->steps[i]->run(r->steps[i], p, args))
            return false;
    return true;
}

void destroy_route(route *r) {
    for (int i = 0; i < MAX_STEPS; i++)
        destroy_step(r->steps[i]);
    *r = (route){0};
}

int partial_sum_bits(ops_dtype dtype) {
    return dtype == OPS_F16 ? F16_BITS : dtype == OPS_BF16 ? BF16_BITS : 0;
}

ops_numerics product_numerics(ops_dtype dtype, ops_math math) {
    bool tf32 = dtype == OPS_F32 && math == OPS_MATH_TF32;
    return (ops_numerics){.input_bits = tf32 ? TF32_BITS : partial_sum_bits(dtype)};
}

int alignment_of(const ops_tensor *tensor, int limit) {
    uintptr_t bits = (uintptr_t)tensor->data | (uintptr_t)limit;
    return (int)(bits & -bits);
}

bool all_tensors(const void *args, bool (*test)(const ops_tensor *tensor)) {
    ops_case *c = NULL;
    bool passed = ops_case_from_args(args, &c) == OPS_OK;
    for (int i = 0; passed && ops_case_operand(c, i); i++)
        passed = test(ops_case_operand(c, i)->tensor);
    ops_case_destroy(c);
    return passed;
}

bool is_packed(const ops_tensor *tensor) {
    size_t before = 0;
    return !tensor || (ops_tensor_bytes(tensor, &before) ==
                           (size_t)ops_tensor_elements(tensor) * ops_dtype_size(tensor->dtype) &&
                       before == 0);
}
