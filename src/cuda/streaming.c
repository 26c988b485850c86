#include "cuda/streaming.h"

bool steps_by(const nest *n, int first, int tensor, int64_t elements) {
    for (int i = first; i < n->rank; i++)
        if (n->loops[i].stride[tensor] % elements)
            return false;
    return true;
}

void offer_streaming(const request *r, offers *to, int64_t knob, double elements, ops_dtype dtype) {
    double seconds = cuda_memory_seconds(r->machine, elements * (double)ops_dtype_size(dtype));
    offer(to, &(config){.knob = {knob}, .seconds = CUDA_LAUNCH_SECONDS + seconds});
}

ops_status check_cuda_float(const ops_tensor *x) {
    if (x->dtype != OPS_F32 && x->dtype != OPS_F16 && x->dtype != OPS_BF16)
        return UNSUPPORTED("the type of x (%s) must be f32, f16 or bf16 on a GPU",
                           dtype_names[x->dtype]);
    return OPS_OK;
}

ops_status check_type_like(const char *name, const ops_tensor *t, const ops_tensor *x,
                           bool or_f32) {
    if (t && t->dtype != x->dtype && !(or_f32 && t->dtype == OPS_F32))
        return UNSUPPORTED("the type of %s (%s) must be that of x (%s)%s on a GPU", name,
                           dtype_names[t->dtype], dtype_names[x->dtype], or_f32 ? " or f32" : "");
    return OPS_OK;
}
