/* Contexts: the device, threads, stream and memory that calls run with.
 *
 * A context serves one caller at a time. It is cheap, so give each thread its own. */
#ifndef OPS_CONTEXT_H
#define OPS_CONTEXT_H

#include <ops/tensor.h>

typedef struct ops_context ops_context;
typedef struct ops_tuning_cache ops_tuning_cache; /* see ops/tuning.h */

typedef enum ops_device {
    OPS_DEVICE_CPU = 0,
    OPS_DEVICE_CUDA = 1,
    OPS_DEVICE_REFERENCE = 2 /* plain double-precision loops over host memory, for any type */
} ops_device;

typedef enum ops_math {
    OPS_MATH_DEFAULT = 0, /* may use Winograd convolution and the library's own exp, tanh and erf */
    OPS_MATH_STRICT = 1,  /* plain sums of products, and functions from SLEEF or CUDA's libm */
    OPS_MATH_TF32 = 2     /* as default, and a GPU may round f32 factors to 11 significant bits */
} ops_math;

/* The caller's thread pool. It calls work(state, worker) once for each worker in [0, workers), on
 * any threads, in any order or one after another, and returns when all have returned. A worker
 * uses up to 96 KiB of stack. */
typedef void (*ops_parallel_for)(void *pool, int workers, void (*work)(void *state, int worker),
                                 void *state);

/* `allocate` returns memory aligned to `alignment`, a power of two, or null. */
typedef struct ops_allocator {
    void *(*allocate)(void *state, size_t bytes, size_t alignment);
    void (*release)(void *state, void *memory);
    void *state;
} ops_allocator;

typedef enum ops_tune_mode {
    OPS_TUNE_DEFAULT = 0, /* off, unless the environment has OPS_TUNE=1 */
    OPS_TUNE_ON = 1,      /* time the candidates for each call that the tuning cache lacks */
    OPS_TUNE_OFF = 2
} ops_tune_mode;

/* Receives one line of the log, without a line end. It must not use the context. */
typedef void (*ops_log_callback)(void *state, const char *line);

#define OPS_MAX_THREADS 1024

typedef struct ops_context_options {
    uint32_t size;
    ops_device device;
    int32_t device_index;
    int32_t threads;        /* 0: what OMP_NUM_THREADS, the affinity mask and the CPU quota allow */
    void *stream;           /* a cudaStream_t; null is the default stream */
    size_t workspace_limit; /* no call uses more workspace than this */
    /* The best instruction set to use: "portable", "avx2", "avx2_vnni", "avx512", "avx512_vnni",
     * "neon" or "neon_dot". Null: what the environment variable OPS_ISA says, or else the best that
     * the CPU has. */
    const char *isa;
    ops_parallel_for parallel_for; /* null: OpenMP */
    void *pool;
    ops_allocator allocator;        /* host memory; zeros: the C library's */
    ops_allocator device_allocator; /* GPU memory; zeros: the CUDA runtime's */
    ops_tune_mode tune;
    float tune_seconds; /* the time budget for tuning one call; 0: OPS_TUNE_SECONDS, or else 1 */
    /* Its choices apply even with tuning off. Null: the process's own, which is kept in the file
     * that OPS_TUNE_CACHE names, if any. */
    ops_tuning_cache *tuning_cache;
    /* Gets each call as its case line, with the solver and the time in a comment; on a GPU, calls
     * then wait for their results. Null: to the file that OPS_LOG names, if any, or "stderr". */
    ops_log_callback log;
    void *log_state;
    /* A plugin, as "NAME", "PATH" or either with ":ARGUMENT", that is offered each call first; the
     * device takes those that it declines. Null: the one that OPS_BACKEND names, if it is for this
     * device. "": none. See ops/backend.h. */
    const char *backend;
} ops_context_options;

static inline ops_context_options ops_context_defaults(void) {
    static ops_context_options zeros;
    ops_context_options options = zeros;
    options.size = sizeof options;
    options.workspace_limit = SIZE_MAX;
    return options;
}

/* Null options are the defaults. On failure *context is null, and ops_last_error(NULL) says why. */
OPS_API ops_status ops_context_create(const ops_context_options *options, ops_context **context);
OPS_API void ops_context_destroy(ops_context *context);

/* The message of the last failure on a context. With null: of this thread's last failure in a
 * function that takes no context. It stays valid until the next failure. */
OPS_API const char *ops_last_error(const ops_context *context);

OPS_API ops_device ops_context_device(const ops_context *context);
OPS_API int ops_context_threads(const ops_context *context);
OPS_API void *ops_context_stream(const ops_context *context);

/* The instruction set of the context's kernels: "avx2", "sm_90", "reference", ... */
OPS_API const char *ops_context_isa(const ops_context *context);

/* Later calls go to `stream`. They share the context's workspace with earlier ones, so the caller
 * orders the two streams. */
OPS_API void ops_set_stream(ops_context *context, void *stream);

/* Later calls use this device memory, of any alignment, as their workspace; ops_query() says how
 * much a call needs. With null, the context allocates its own, as it does by default. */
OPS_API void ops_set_workspace(ops_context *context, void *memory, size_t bytes);

OPS_API void ops_set_workspace_limit(ops_context *context, size_t bytes);

/* Forces later calls onto one solver ("conv.direct") or one of its configurations, as
 * ops_list_solvers() names them. A call that it refuses is OPS_UNSUPPORTED. Null ends that. */
OPS_API ops_status ops_set_solver(ops_context *context, const char *solver);

/* Memory on the context's device, aligned to 256 bytes. */
OPS_API ops_status ops_malloc(ops_context *context, size_t bytes, void **memory);
OPS_API void ops_free(ops_context *context, void *memory);

/* Copies between any two of host and device memory, in stream order. Host memory must stay
 * untouched until ops_synchronize(). */
OPS_API ops_status ops_memcpy(ops_context *context, void *to, const void *from, size_t bytes);

/* Waits for the calls made so far. On the CPU they have finished when they return. */
OPS_API ops_status ops_synchronize(ops_context *context);

/* Measures, for about a millisecond, the floating-point operations per second that the context's
 * threads or GPU reach in multiply-adds of `dtype` that touch no memory. */
OPS_API ops_status ops_measure_peak(ops_context *context, ops_dtype dtype, ops_math math,
                                    double *flops);

#endif
