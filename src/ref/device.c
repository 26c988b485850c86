/* The reference as a device: one solver that serves every operator. */
#include "core/cpu.h"
#include "core/parallel.h"
#include "ref/reference.h"

#include <stdio.h>

enum { TASKS_PER_THREAD = 8 };

typedef struct store_sink {
    ref_sink sink;
    const call *call;
} store_sink;

static void store(ref_sink *sink, int operand, const int64_t *index, bounded result) {
    const ops_tensor *tensor = operand_of(((store_sink *)sink)->call, operand);
    ops_element_set(tensor->dtype, tensor->data, offset_of(tensor, index), result.value);
}

static void compute_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const reference *ref = l->call->op->reference;
    store_sink out = {{.emit = store}, l->call};
    range part = split_evenly(ref->pieces(&l->call->args), 1, l->config->tasks, task);
    for (int64_t piece = part.first; piece < part.first + part.count; piece++)
        ref->compute(&l->call->args, piece, &out.sink);
}

static void propose(const request *r, offers *to) {
    offer(to, &(config){.workers = r->machine->threads,
                        .tasks = (int64_t)TASKS_PER_THREAD * r->machine->threads,
                        .numerics.accumulator_bits = dtypes[OPS_F64].significant_bits});
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, compute_part, l);
    return OPS_OK;
}

static const solver_list *reference_solvers(const op_def *op) {
    (void)op;
    static const solver only = {"reference", NULL, propose, run};
    static const solver *const solvers[] = {&only, NULL};
    static const solver_list list = {.solvers = solvers};
    return &list;
}

static ops_status open_reference(ops_context *context) {
    TRY(cpu_open(context));
    snprintf(context->machine.isa_name, sizeof context->machine.isa_name, "reference");
    return OPS_OK;
}

const device reference_device = {
    .name = "reference",
    .open = open_reference,
    .solvers = reference_solvers,
    .reserve = cpu_reserve,
    .copy = cpu_copy,
    .measure_peak = cpu_measure_peak,
};
