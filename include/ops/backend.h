/* Backend plugins: another implementation of the operators, for the tools to time or judge,
 * or for a context to run on (see `backend` in ops_context_options).
 *
 * A plugin is a shared library that exports ops_backend_entry(). It receives the argument structs
 * of libops, already checked and always with plain weights. */
#ifndef OPS_BACKEND_H
#define OPS_BACKEND_H

#include <ops/call.h>

#define OPS_MESSAGE_SIZE 512

/* Shared by the host and the plugin for as long as the plugin is open. */
typedef struct ops_backend_session {
    uint32_t size;
    int32_t threads;
    int32_t device_index;
    int32_t reserved;
    void *stream;                   /* the cudaStream_t to run on */
    const char *argument;           /* what followed the colon in "name:argument", or "" */
    void *state;                    /* the plugin's own */
    char version[OPS_MESSAGE_SIZE]; /* open() may name the library behind the plugin here */
    char message[OPS_MESSAGE_SIZE]; /* a function that fails writes the cause here */
} ops_backend_session;

/* One prepared call. */
typedef struct ops_backend_plan {
    uint32_t size;
    int32_t constant_weights; /* 1: the weights keep their values, so prepare() may repack them */
    void *state;              /* the plugin's own */
    ops_numerics numerics;    /* prepare() declares the class; zeros are plain f32 arithmetic */
    char algorithm[OPS_SOLVER_NAME_SIZE]; /* prepare() may name its choice here */
} ops_backend_plan;

/* Only prepare and run are required. */
typedef struct ops_backend {
    uint32_t size;
    ops_device device; /* whose memory the tensors are in */
    const char *name;
    /* If not null, the plugin opened with this argument is a second contender, "name_companion",
     * that ops-bench reports beside the first but leaves out of the ratio. */
    const char *companion;

    ops_status (*open)(ops_backend_session *session);
    void (*close)(ops_backend_session *session);

    /* Gets ready for calls like `args`, or declines with OPS_UNSUPPORTED. It is not timed, so it
     * may search and compile, but it must leave the tensors as they are. */
    ops_status (*prepare)(ops_backend_session *session, const void *args, ops_backend_plan *plan);

    /* Runs a call that differs from the prepared one at most in its data pointers. */
    ops_status (*run)(ops_backend_session *session, const void *args, ops_backend_plan *plan);

    /* For a companion that works on tensors in a layout of its own: writes the last result to the
     * outputs of `args`. It is not timed. */
    ops_status (*fetch)(ops_backend_session *session, const void *args, ops_backend_plan *plan);

    void (*release)(ops_backend_session *session, ops_backend_plan *plan);
} ops_backend;

static inline ops_backend ops_backend_defaults(void) {
    static ops_backend zeros;
    ops_backend backend = zeros;
    backend.size = sizeof backend;
    return backend;
}

/* Defined by the plugin, not by libops. */
OPS_API const ops_backend *ops_backend_entry(void);

/* Loads the plugin at a path, or the one that is installed under a name, and copies its table.
 * The message of a failure is ops_last_error(NULL). */
OPS_API ops_status ops_backend_load(const char *name, ops_backend *backend);

#endif
