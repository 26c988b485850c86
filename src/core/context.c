#include "core/context.h"

#include "backend/delegate.h"
#include "core/cpu.h"
#include "core/log.h"
#include "core/plan_cache.h"
#include "tune/tuner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void *libc_allocate(void *state, size_t bytes, size_t alignment) {
    (void)state;
    const size_t huge_page = 2 << 20;
    void *memory;
    if (posix_memalign(&memory, bytes >= huge_page ? huge_page : alignment, bytes))
        return NULL;
    if (bytes >= huge_page) /* a network streams all its weights past the TLB in every run */
        madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
    return memory;
}

static void libc_release(void *state, void *memory) {
    (void)state;
    free(memory);
}

ops_status allocate(const ops_allocator *allocator, size_t bytes, void **memory) {
    *memory = allocator->allocate(allocator->state, bytes ? bytes : 1, DEVICE_ALIGNMENT);
    return *memory ? OPS_OK : FAIL(OPS_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
}

void release(const ops_allocator *allocator, void *memory) {
    if (memory)
        allocator->release(allocator->state, memory);
}

bool is_capturing(ops_context *context) {
    return context->device->instruments && context->device->instruments->capturing(context);
}

ops_status time_on_device(ops_context *context, ops_status (*work)(void *state), void *state,
                          bool replay, double *seconds) {
    if (context->device->instruments)
        return context->device->instruments->time(context, work, state, replay, seconds);
    const double tick = 1e-9; /* keeps ratios of times finite on a coarse clock */
    double start = seconds_now();
    ops_status status = work(state);
    *seconds = seconds_now() - start + tick;
    return status;
}

ops_status report(ops_context *context, ops_status status) {
    if (status != OPS_OK && context)
        snprintf(context->error, sizeof context->error, "%s", error_message());
    return status;
}

static ops_status find_device(ops_device kind, const device **found) {
    switch (kind) {
    case OPS_DEVICE_CPU: *found = &cpu_device; return OPS_OK;
    case OPS_DEVICE_REFERENCE: *found = &reference_device; return OPS_OK;
    case OPS_DEVICE_CUDA:
        *found = IF_CUDA(&cuda_device);
        return *found ? OPS_OK : UNSUPPORTED("this libops was built without CUDA (-DOPS_CUDA=ON)");
    }
    return INVALID("device (%d) is not an ops_device", (int)kind);
}

static ops_status read_options(const ops_context_options *given, ops_context_options *options) {
    *options = ops_context_defaults();
    if (given)
        TRY(read_sized("options", given, sizeof given->size, options, sizeof *options));
    if (options->threads < 0 || options->threads > OPS_MAX_THREADS)
        return INVALID("threads (%d) must be from 0 to %d", options->threads, OPS_MAX_THREADS);
    if (!options->allocator.allocate != !options->allocator.release ||
        !options->device_allocator.allocate != !options->device_allocator.release)
        return INVALID("an allocator needs both allocate and release");
    if (!options->allocator.allocate)
        options->allocator = (ops_allocator){libc_allocate, libc_release, NULL};
    return OPS_OK;
}

static ops_status open_context(ops_context *context) {
    TRY(context->device->open(context));
    TRY(open_log(context));
    TRY(open_delegate(context, context->options.backend, &context->delegate));
    return start_tuning(context);
}

static ops_status create(const ops_context_options *given, ops_context **result) {
    REQUIRE(result);
    *result = NULL;
    ops_context initial = {0};
    TRY(read_options(given, &initial.options));
    TRY(find_device(initial.options.device, &initial.device));
    initial.machine.device = initial.options.device;

    void *memory;
    TRY(allocate(&initial.options.allocator, sizeof initial, &memory));
    ops_context *context = memory;
    *context = initial;
    ops_status status = open_context(context);
    context->options.isa = NULL; /* the caller's string need not outlive this call */
    if (status == OPS_OK)
        *result = context;
    else
        ops_context_destroy(context);
    return status;
}

ops_status ops_context_create(const ops_context_options *options, ops_context **context) {
    return blame("context", create(options, context));
}

void ops_context_destroy(ops_context *context) {
    if (!context)
        return;
    ops_context_destroy(context->serial);
    close_delegate(context->delegate);
    forget_plans(context);
    ops_tuning_cache_destroy(context->tuning);
    close_log(context);
    release(&context->options.device_allocator, context->own_workspace.memory);
    if (context->device->close)
        context->device->close(context);
    ops_allocator allocator = context->options.allocator;
    release(&allocator, context);
}

const char *ops_last_error(const ops_context *context) {
    return context ? context->error : error_message();
}

ops_device ops_context_device(const ops_context *context) {
    return context->machine.device;
}

int ops_context_threads(const ops_context *context) {
    return context->machine.threads;
}

void *ops_context_stream(const ops_context *context) {
    return context->options.stream;
}

const char *ops_context_isa(const ops_context *context) {
    return context->machine.isa_name;
}

void ops_set_stream(ops_context *context, void *stream) {
    context->options.stream = stream;
}

void ops_set_workspace(ops_context *context, void *memory, size_t bytes) {
    context->callers_workspace = (buffer){memory, bytes};
}

void ops_set_workspace_limit(ops_context *context, size_t bytes) {
    if (bytes != context->options.workspace_limit)
        forget_plans(context);
    context->options.workspace_limit = bytes;
}

ops_status ops_set_solver(ops_context *context, const char *name) {
    REQUIRE(context);
    if (name && strlen(name) >= sizeof context->forced_solver)
        return report(context, INVALID("no solver has a name as long as \"%.32s...\"", name));
    snprintf(context->forced_solver, sizeof context->forced_solver, "%s", name ? name : "");
    forget_plans(context);
    return OPS_OK;
}
