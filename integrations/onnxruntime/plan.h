/* A plan runs a graph on inputs of given shapes: a list of libops calls, and a place in one arena
 * for every tensor between them. It serves one run at a time. */
#ifndef PROVIDER_PLAN_H
#define PROVIDER_PLAN_H

#include "tensor.h"

/* A tensor of a step. Its address is set before each run. */
typedef struct operand {
    ops_tensor bound;
    buffer *home;
    int64_t byte_offset;
    struct operand *next; /* of the same home */
} operand;

static inline operand *operand_of(const ops_tensor *bound) {
    return (operand *)bound;
}

typedef struct step {
    const char *label;
    void (*own)(const void *args); /* the provider's own loop; null for a call of libops */
    const void *args;
    int clock;        /* its node, as buffers count them */
    int chain_length; /* above 1: it runs together with the convolutions after it */
    struct step *next;
} step;

typedef struct plan {
    pool memory;
    tensor *inputs, *outputs;
    step *steps;
    buffer *buffers;
    int64_t arena_bytes;
    struct plan *next;
} plan;

typedef struct settings {
    int threads;
    ops_math math;
    bool reproducible;
} settings;

/* Fills a zeroed plan. The first plan of a graph packs its weights, so only one may be in the
 * making at a time. */
void make_plan(plan *result, const graph *g, const ops_tensor *inputs, ops_context *context,
               const settings *chosen);

bool plan_suits(const plan *made, const graph *g, const ops_tensor *inputs);

/* The homes of the plan's inputs and outputs must have their bases. */
void run_plan(plan *made, char *arena, ops_context *context);

/* rows.c: narrows steps to the rows of their outputs that are read. */
void drop_unread_rows(plan *made);

/* chain.c: marks the chains, and lengthens the lives of their buffers. */
void find_chains(plan *made);

/* arena.c: sets the offsets of the buffers, and the size of the arena. */
void place_buffers(plan *made);

/* What follows is for the operations' `lower` functions. */

/* The present node's. An absent input has no home. */
tensor input(const planner *p, int index);
void set_output(planner *p, int index, tensor t);

/* The contents of an early input or a constant. Without that input, integers come from the
 * attribute. */
ints early_ints(planner *p, int index, const char *attribute_name);
double early_number(tensor t, int64_t index);

/* The present node does not suit these shapes: its unfused form is lowered instead. */
void unfuse(planner *p);

/* Memory for a tensor whose strides leave no gaps. */
tensor fresh(planner *p, tensor t);

/* Likewise, for the output of a step that may overwrite `donor`. */
tensor fresh_over(planner *p, tensor t, tensor donor);

/* A constant. */
tensor literal(planner *p, tensor t, const void *data);
tensor scalar(planner *p, float number);

/* The descriptor of `t` for a step's arguments; null if it is absent. */
const ops_tensor *use(planner *p, tensor t);

/* Each adds a step. */
void emit(planner *p, void *args);
void emit_own(planner *p, void (*loop)(const void *args), const void *args, size_t bytes);

/* Packs the weights of the call in `args`. */
ops_packed *pack(planner *p, void *args);

pool *plan_memory(planner *p);
const char *shape_text(planner *p, tensor t);

#endif
