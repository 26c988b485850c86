/* Prints what a cached call costs before its solver starts, for each case line in the arguments.
 * The solver is replaced by one that does nothing. */
#include "core/cpu.h"
#include "harness/workload.h"

#include <math.h>
#include <stdio.h>

enum { BATCHES = 100, CALLS = 2000 };

static void propose(const request *r, offers *to) {
    (void)r;
    offer(to, &(config){.workers = 1});
}

static ops_status do_nothing(const launch *l) {
    (void)l;
    return OPS_OK;
}

static const solver_list *idle_solvers(const op_def *op) {
    (void)op;
    static const solver idle = {"idle", NULL, propose, do_nothing};
    static const solver *const solvers[] = {&idle, NULL};
    static const solver_list list = {.solvers = solvers};
    return &list;
}

static bool measure(ops_context *context, const char *line) {
    ops_case *model;
    workload w = {0};
    bool fine = succeeded(NULL, ops_case_parse(line, &model)) && model &&
                workload_create(&w, context, model, PLACE_ON_DEVICE) && workload_pack(&w) &&
                succeeded(context, workload_run(&w));
    double best = INFINITY;
    for (int batch = 0; fine && batch < BATCHES; batch++) {
        const void *args = ops_case_args(w.live.call);
        double start = seconds_now();
        for (int i = 0; i < CALLS; i++)
            ops_run(context, args);
        best = fmin(best, (seconds_now() - start) / CALLS);
    }
    if (fine)
        printf("%4.0f ns  %s\n", best * 1e9, line);
    workload_destroy(&w);
    ops_case_destroy(model);
    return fine;
}

int main(int argc, char **argv) {
    device idle = cpu_device;
    idle.solvers = idle_solvers;
    ops_context *context;
    bool fine = succeeded(NULL, ops_context_create(NULL, &context));
    if (fine)
        context->device = &idle;
    for (int i = 1; fine && i < argc; i++)
        fine = measure(context, argv[i]);
    if (!fine)
        fprintf(stderr, "%s\n", failure());
    ops_context_destroy(context);
    return !fine;
}
