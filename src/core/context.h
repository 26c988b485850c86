/* Contexts from the inside, and the interface of a device. */
#ifndef OPS_CORE_CONTEXT_H
#define OPS_CORE_CONTEXT_H

#include "core/operator.h"

/* What tuning and logging ask of a device that runs apart from the host. */
typedef struct instruments {
    void (*name_model)(const ops_context *context, char *name, size_t size);
    /* Whether calls are now being recorded into a graph, and not run. */
    bool (*capturing)(ops_context *context);
    /* Calls `work`, waits for what it launched, and gives the device's time. With `replay`, that
     * runs twice from a graph, so that neither launching nor a first run is in the time. */
    ops_status (*time)(ops_context *context, ops_status (*work)(void *state), void *state,
                       bool replay, double *seconds);
    /* A range for profilers. */
    void (*begin_range)(const char *label);
    void (*end_range)(void);
} instruments;

/* Functions marked optional may be null. */
typedef struct device {
    const char *name;
    /* Fills in the context's machine and, if it is unset, its device allocator. */
    ops_status (*open)(ops_context *context);
    void (*close)(ops_context *context); /* optional; also after a failed open */
    /* The solvers of an operator, or null. */
    const solver_list *(*solvers)(const op_def *op);
    /* Optional: all use of the device happens between these two. */
    ops_status (*enter)(ops_context *context);
    void (*leave)(ops_context *context);
    /* Gives at least `bytes` of the context's own workspace, aligned to DEVICE_ALIGNMENT. */
    ops_status (*reserve)(ops_context *context, size_t bytes, void **workspace);
    ops_status (*copy)(ops_context *context, void *to, const void *from, size_t bytes);
    ops_status (*synchronize)(ops_context *context); /* optional */
    ops_status (*measure_peak)(ops_context *context, ops_dtype dtype, bool tf32, double *flops);
    const instruments *instruments; /* null for a device that computes on the host */
} device;

extern const device cpu_device, reference_device, cuda_device;
extern const instruments cuda_instruments;

typedef struct buffer {
    void *memory;
    size_t bytes;
} buffer;

struct ops_context {
    ops_context_options options; /* with its allocators filled in */
    const device *device;
    void *device_state;
    machine machine;
    buffer own_workspace, callers_workspace;
    struct plan_cache *plans;
    ops_context *serial;       /* once needed: plans the pieces that one thread runs */
    struct delegate *delegate; /* null unless it is opened on a plugin */
    ops_tuning_cache *tuning;
    char model[96]; /* of a device with instruments, once it has been asked for */
    int log_file;
    char forced_solver[OPS_SOLVER_NAME_SIZE];
    char error[OPS_MESSAGE_SIZE];
};

ops_status allocate(const ops_allocator *allocator, size_t bytes, void **memory);
void release(const ops_allocator *allocator, void *memory);

static inline ops_status enter_device(ops_context *self) {
    return self->device->enter ? self->device->enter(self) : OPS_OK;
}

static inline void leave_device(ops_context *self) {
    if (self->device->leave)
        self->device->leave(self);
}

bool is_capturing(ops_context *context);

/* As instruments.time, on any device. */
ops_status time_on_device(ops_context *context, ops_status (*work)(void *state), void *state,
                          bool replay, double *seconds);

/* Ends a public function: a failure's message becomes the context's. Returns `status`. */
ops_status report(ops_context *context, ops_status status);

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return INVALID(#pointer " is null");                                                   \
    } while (0)

#endif
