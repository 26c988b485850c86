/* The solver interface. A solver is one stateless way to run an operator on one device. */
#ifndef OPS_CORE_SOLVER_H
#define OPS_CORE_SOLVER_H

#include "core/isa.h"
#include "core/tensor.h"

/* What cost models know of the hardware. */
typedef struct machine {
    ops_device device;
    int device_index;
    char isa_name[16];

    /* A CPU. */
    isa isa;
    int threads;
    int lanes, registers; /* f32 lanes in a vector, and vector registers */
    int64_t l2_bytes;     /* of one core, or of the whole GPU */

    /* A GPU. */
    int capability;      /* of the kernels to use: 80, 86, 90, ... */
    int processors;      /* streaming multiprocessors */
    int shared_bytes;    /* the most shared memory that one block may have */
    double clock;        /* cycles per second */
    double memory_speed; /* bytes per second, at the pins */
} machine;

typedef struct launch launch;

/* A way to store packed weights. `variant` tells apart, say, panel widths. */
typedef struct weight_layout {
    const char *name;
    size_t (*bytes)(const machine *m, const void *problem, const ops_tensor *w, int variant);
    /* The launch has the problem, the call and the workers, but no `data` and no workspace. */
    ops_status (*pack)(const launch *l, const ops_tensor *w, int variant, void *packed);
    double seconds_per_byte; /* of packed weights, on one worker */
    bool holds_scales;       /* it stores the operands that go with the weights, too */
} weight_layout;

/* The variant, with no layout, of a configuration that reads no weights. */
enum { ANY_FORMAT = -1 };

typedef struct weight_format {
    const weight_layout *layout; /* null: the plain tensor */
    int variant;
} weight_format;

/* A problem to be solved, and the circumstances. */
typedef struct request {
    const machine *machine;
    const void *problem; /* the operator's own struct, filled by its analyze() */
    ops_math math;
    bool reproducible;
    bool constant_weights; /* they are packed, or about to be */
    size_t workspace_limit;
    /* The largest power of two, up to 16, that divides each data pointer; 16 on a CPU, whose
     * solvers take any. */
    uint8_t alignment[OPS_MAX_OPERANDS];
} request;

enum { MAX_KNOBS = 8 };

/* One configuration of a solver. */
typedef struct config {
    int64_t knob[MAX_KNOBS]; /* the solver's own settings, which tell its configurations apart */
    double seconds;          /* the cost model's estimate */
    /* The format in which run() reads the weights. If the caller's are plain, they are packed
     * into the workspace before each run. */
    weight_format format;
    ops_numerics numerics;
    int64_t shared_bytes; /* workspace for the whole call */
    int64_t slot_bytes;   /* scratch for each CPU worker */
    int64_t tasks;        /* of the main parallel loop */
    int workers;
} config;

/* Takes the configurations that a solver proposes; they need not fit the request's workspace limit
 * or weight format. */
typedef struct offers offers;
void offer(offers *to, const config *proposed);

/* For a solver that does some work and hands the rest to another: offers what `inner` proposes for
 * the rest, with the format, numerics, seconds and shared bytes of that `preparation`. Those bytes
 * are a multiple of DEVICE_ALIGNMENT. Configurations with a format of their own are dropped. */
struct solver;
void offer_prepared(offers *to, const config *preparation, const struct solver *inner,
                    const request *rest);

/* One run of a configuration. */
struct launch {
    ops_context *context;
    const machine *machine;
    const void *problem;
    const config *config;
    void *data[OPS_MAX_OPERANDS]; /* in the order of the operator's operands; null if absent */
    void *shared;                 /* config->shared_bytes, aligned to DEVICE_ALIGNMENT */
    char *slots;                  /* for parallel_run() */
    void *stream;
    const struct call *call; /* as the caller gave it; solvers work from `problem` and `data` */
};

typedef struct solver {
    const char *name;
    /* Why it cannot run the problem, in words, or null. Null itself for a solver that takes all.
     * A reproducible call goes to the first solver in the list that accepts it. So there the answer
     * must not depend on the batch size, and all configurations must give the same bits. */
    const char *(*refuse)(const request *r);
    void (*propose)(const request *r, offers *to);
    ops_status (*run)(const launch *l);
} solver;

/* What an operator can do on one device. */
typedef struct solver_list {
    /* Refuses, with OPS_UNSUPPORTED and the supported ones, the types that no solver takes. */
    ops_status (*check_types)(const void *args);
    /* Ends with one that accepts every problem of those types, and then a null. */
    const solver *const *solvers;
} solver_list;

/* Names a list that only a build with CUDA defines. */
#ifdef OPS_CUDA
#define IF_CUDA(list) (list)
#else
#define IF_CUDA(list) NULL
#endif

#endif
