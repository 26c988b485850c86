/* The CUDA device: opening one, its memory and its stream. */
#include "core/context.h"
#include "cuda/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A workspace that the context has outgrown. Kernels in flight and captured graphs may still use
 * it, so it lives as long as the context. */
typedef struct retired {
    void *memory;
    struct retired *next;
} retired;

typedef struct gpu {
    int callers_device;
    int entries; /* enter() calls that have not left yet */
    retired *outgrown;
} gpu;

/* Makes `index` the current device, and tells which one was. */
static cudaError_t switch_device(int index, int *previous) {
    cudaError_t error = cudaGetDevice(previous);
    return error != cudaSuccess || *previous == index ? error : cudaSetDevice(index);
}

static void restore_device(int index, int previous) {
    if (previous != index)
        (void)cudaSetDevice(previous);
}

/* Allocates if *memory is null, and frees otherwise. Neither disturbs a capture in progress. */
static void allocate_or_free(int index, size_t bytes, void **memory) {
    int previous;
    if (switch_device(index, &previous) != cudaSuccess)
        return;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    if ((*memory ? cudaFree(*memory) : cudaMalloc(memory, bytes)) != cudaSuccess) {
        (void)cudaGetLastError();
        *memory = NULL;
    }
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    restore_device(index, previous);
}

/* The allocator's state is the device number itself, since packed weights outlive contexts. */
static void *runtime_allocate(void *state, size_t bytes, size_t alignment) {
    (void)alignment; /* cudaMalloc() gives DEVICE_ALIGNMENT */
    void *memory = NULL;
    allocate_or_free((int)(intptr_t)state, bytes, &memory);
    return memory;
}

static void runtime_release(void *state, void *memory) {
    allocate_or_free((int)(intptr_t)state, 0, &memory);
}

static ops_status describe_gpu(int index, machine *m) {
    int major, minor, l2_bytes, kilohertz, memory_kilohertz, bus_bits;
    const struct {
        enum cudaDeviceAttr name;
        int *value;
    } attributes[] = {{cudaDevAttrComputeCapabilityMajor, &major},
                      {cudaDevAttrComputeCapabilityMinor, &minor},
                      {cudaDevAttrMultiProcessorCount, &m->processors},
                      {cudaDevAttrMaxSharedMemoryPerBlockOptin, &m->shared_bytes},
                      {cudaDevAttrL2CacheSize, &l2_bytes},
                      {cudaDevAttrClockRate, &kilohertz},
                      {cudaDevAttrMemoryClockRate, &memory_kilohertz},
                      {cudaDevAttrGlobalMemoryBusWidth, &bus_bits}};
    for (int i = 0; i < COUNT_OF(attributes); i++)
        TRY(cuda_status("reading the GPU's attributes",
                        cudaDeviceGetAttribute(attributes[i].value, attributes[i].name, index)));
    m->device_index = index;
    m->threads = 1;
    m->capability = major * 10 + minor;
    m->l2_bytes = l2_bytes;
    m->clock = kilohertz * 1e3;
    m->memory_speed = 2 * memory_kilohertz * 1e3 * bus_bits / 8; /* on both clock edges */
    if (m->capability < AMPERE)
        return UNSUPPORTED("GPU %d is sm_%d, but the kernels need sm_%d or later", index,
                           m->capability, AMPERE);
    return OPS_OK;
}

/* OPS_ISA also serves CPU contexts, so only a GPU's name there counts. */
static ops_status limit_capability(const char *asked, machine *m) {
    const char *name = asked ? asked : getenv("OPS_ISA");
    if (name && !strncmp(name, "sm_", 3)) {
        char *end;
        long limit = strtol(name + 3, &end, 10);
        if (*end || limit < AMPERE)
            return INVALID("isa (%.32s) must be sm_%d or later", name, AMPERE);
        m->capability = (int)min64(m->capability, limit);
    } else if (asked) {
        return INVALID("isa (%.32s) must be a GPU's, such as sm_%d", asked, AMPERE);
    }
    snprintf(m->isa_name, sizeof m->isa_name, "sm_%d", m->capability);
    return OPS_OK;
}

static ops_status open_gpu(ops_context *context) {
    ops_context_options *options = &context->options;
    int count, index = options->device_index;
    TRY(cuda_status("no CUDA GPU is usable", cudaGetDeviceCount(&count)));
    if (index < 0 || index >= count)
        return INVALID("device_index (%d) must be from 0 to %d", index, count - 1);
    TRY(describe_gpu(index, &context->machine));
    TRY(limit_capability(options->isa, &context->machine));
    if (!options->device_allocator.allocate) {
        void *state = (void *)(intptr_t)index; // NOLINT(performance-no-int-to-ptr)
        options->device_allocator = (ops_allocator){runtime_allocate, runtime_release, state};
    }
    TRY(allocate(&options->allocator, sizeof(gpu), &context->device_state));
    *(gpu *)context->device_state = (gpu){0};
    return OPS_OK;
}

static void close_gpu(ops_context *context) {
    gpu *self = context->device_state;
    while (self && self->outgrown) {
        retired *old = self->outgrown;
        self->outgrown = old->next;
        release(&context->options.device_allocator, old->memory);
        release(&context->options.allocator, old);
    }
    release(&context->options.allocator, self);
}

static const solver_list *solvers(const op_def *op) {
    return op->cuda;
}

static ops_status enter(ops_context *context) {
    gpu *self = context->device_state;
    if (self->entries == 0)
        TRY(cuda_status("selecting the GPU",
                        switch_device(context->machine.device_index, &self->callers_device)));
    self->entries++;
    return OPS_OK;
}

static void leave(ops_context *context) {
    gpu *self = context->device_state;
    if (--self->entries == 0)
        restore_device(context->machine.device_index, self->callers_device);
}

static ops_status retire_workspace(ops_context *context) {
    gpu *self = context->device_state;
    void *node;
    TRY(allocate(&context->options.allocator, sizeof(retired), &node));
    *(retired *)node = (retired){context->own_workspace.memory, self->outgrown};
    self->outgrown = node;
    context->own_workspace = (buffer){0};
    return OPS_OK;
}

/* Doubling keeps all the outgrown workspaces together smaller than the present one. */
static ops_status reserve(ops_context *context, size_t bytes, void **workspace) {
    buffer *own = &context->own_workspace;
    if (own->bytes < bytes) {
        size_t limit = context->options.workspace_limit;
        size_t doubled = 2 * own->bytes < limit ? 2 * own->bytes : limit;
        size_t grown = bytes > doubled ? bytes : doubled;
        if (own->memory)
            TRY(retire_workspace(context));
        TRY(allocate(&context->options.device_allocator, grown, &own->memory));
        own->bytes = grown;
    }
    *workspace = own->memory;
    return OPS_OK;
}

static ops_status copy(ops_context *context, void *to, const void *from, size_t bytes) {
    return cuda_status(
        "copying", cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context->options.stream));
}

static ops_status synchronize(ops_context *context) {
    return cuda_status("waiting for the stream", cudaStreamSynchronize(context->options.stream));
}

const device cuda_device = {.name = "CUDA",
                            .open = open_gpu,
                            .close = close_gpu,
                            .solvers = solvers,
                            .enter = enter,
                            .leave = leave,
                            .reserve = reserve,
                            .copy = copy,
                            .synchronize = synchronize,
                            .measure_peak = cuda_measure_peak,
                            .instruments = &cuda_instruments};
