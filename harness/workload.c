#include "harness/workload.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static bool on_gpu(const workload *w) {
    return ops_context_device(w->context) == OPS_DEVICE_CUDA;
}

bool workload_create(workload *w, ops_context *context, const ops_case *model, placement where) {
    *w = (workload){.context = context};
    if (on_gpu(w) && where != PLACE_IN_BANDS)
        where = PLACE_ON_DEVICE;
    return instance_create(&w->before, model, context, PLACE_ON_HOST) &&
           instance_create(&w->live, model, context, where) &&
           (!on_gpu(w) || instance_create(&w->fetched, model, context, PLACE_ON_HOST));
}

void workload_destroy(workload *w) {
    ops_packed_destroy(w->packed);
    instance_destroy(&w->before);
    instance_destroy(&w->live);
    instance_destroy(&w->fetched);
    w->packed = NULL;
}

bool workload_fill(workload *w, data_kind kind, uint64_t seed) {
    instance_fill(&w->before, kind, seed);
    return workload_load(w);
}

bool workload_load(workload *w) {
    return instance_copy(&w->live, &w->before, w->context, false);
}

bool workload_reset(workload *w) {
    return instance_copy(&w->live, &w->before, w->context, true);
}

bool workload_pack(workload *w) {
    ops_packed_destroy(w->packed);
    w->packed = NULL;
    ops_case_set_packed(w->live.call, NULL);
    if (ops_case_wants_packing(w->live.call) &&
        !succeeded(w->context, ops_pack(w->context, ops_case_args(w->live.call), &w->packed)))
        return false;
    ops_case_set_packed(w->live.call, w->packed);
    return true;
}

ops_status workload_run(workload *w) {
    return ops_run(w->context, ops_case_args(w->live.call));
}

const instance *workload_fetch(workload *w, bool outputs_only) {
    if (!on_gpu(w))
        return &w->live;
    return instance_copy(&w->fetched, &w->live, w->context, outputs_only) ? &w->fetched : NULL;
}

bool workload_judge(workload *w, const ops_judge_options *options, ops_verdict *verdict) {
    const instance *after = workload_fetch(w, true);
    *verdict = ops_verdict_defaults();
    return after && succeeded(NULL, ops_judge(ops_case_args(w->before.call),
                                              ops_case_args(after->call), options, verdict));
}

static double without_sign_of_nan(double value) {
    return isnan(value) ? NAN : value;
}

void explain_verdict(const ops_verdict *verdict) {
    char index[OPS_MAX_RANK * 24] = "";
    for (int axis = 0; axis < verdict->worst_rank; axis++)
        snprintf(index + strlen(index), sizeof index - strlen(index), "%s%" PRId64,
                 axis ? ", " : "", verdict->worst_index[axis]);
    set_failure("%" PRId64 " of %" PRId64 " elements are wrong; %s[%s] is %.9g, not %.9g +- %.2g",
                verdict->failed, verdict->checked, verdict->worst_operand, index,
                without_sign_of_nan(verdict->worst_actual),
                without_sign_of_nan(verdict->worst_expected), verdict->worst_bound);
}
