/* The public functions that go straight to a context's device. */
#include "core/context.h"

/* Ends a public function that has entered the device. */
static ops_status leave(ops_context *context, const char *function, ops_status status) {
    leave_device(context);
    return report(context, blame(function, status));
}

static ops_status enter(ops_context *context) {
    REQUIRE(context);
    return report(context, enter_device(context));
}

ops_status ops_malloc(ops_context *context, size_t bytes, void **memory) {
    if (!memory)
        return report(context, INVALID("malloc: memory is null"));
    *memory = NULL;
    TRY(enter(context));
    return leave(context, "malloc", allocate(&context->options.device_allocator, bytes, memory));
}

void ops_free(ops_context *context, void *memory) {
    if (context)
        release(&context->options.device_allocator, memory);
}

ops_status ops_memcpy(ops_context *context, void *to, const void *from, size_t bytes) {
    if (bytes == 0)
        return OPS_OK;
    if (!to || !from)
        return report(context, INVALID("memcpy: %s is null", to ? "from" : "to"));
    TRY(enter(context));
    return leave(context, "memcpy", context->device->copy(context, to, from, bytes));
}

ops_status ops_synchronize(ops_context *context) {
    TRY(enter(context));
    const device *d = context->device;
    return leave(context, "synchronize", d->synchronize ? d->synchronize(context) : OPS_OK);
}

ops_status ops_measure_peak(ops_context *context, ops_dtype dtype, ops_math math, double *flops) {
    if (!flops)
        return report(context, INVALID("measure_peak: flops is null"));
    TRY(enter(context));
    return leave(context, "measure_peak",
                 context->device->measure_peak(context, dtype, math == OPS_MATH_TF32, flops));
}
