/* A list of calls that is built once and can be run many times, on any device. */
#ifndef RESNET18_ENGINE_H
#define RESNET18_ENGINE_H

#include <ops/ops.h>

enum { MAX_STEPS = 64, MAX_TENSORS = 128 };

/* Start from zeros and a context. Any failure ends the program. */
typedef struct engine {
    ops_context *context;
    int step_count, tensor_count;
    ops_case *steps[MAX_STEPS];
    ops_packed *packed[MAX_STEPS];
    ops_tensor tensors[MAX_TENSORS];
} engine;

/* Takes the context that a status came from, or null for a function that has none. */
void check(const ops_context *context, ops_status status);

/* A tensor on the device with this type and layout, and with the same values if it has data. */
const ops_tensor *add_tensor(engine *e, ops_tensor like);

void add_step(engine *e, const void *args);

/* The same for a call whose weights never change. */
void add_packed_step(engine *e, const void *args);

void run_steps(const engine *e);
void free_engine(engine *e);

#endif
