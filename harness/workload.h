/* A case that is ready to run on a device, and to be judged afterwards. */
#ifndef OPS_HARNESS_WORKLOAD_H
#define OPS_HARNESS_WORKLOAD_H

#include "harness/instance.h"

typedef struct workload {
    ops_context *context;
    instance before;  /* on the host: the data as it was made */
    instance live;    /* what runs */
    instance fetched; /* on the host: a copy of `live`, if that is on a GPU */
    ops_packed *packed;
} workload;

/* Guard pages apply on the CPU only. Destroy the workload after a failure too. */
bool workload_create(workload *w, ops_context *context, const ops_case *model, placement where);
void workload_destroy(workload *w);

/* Makes new data, and loads it. After changing `before` by hand, workload_load() does that. */
bool workload_fill(workload *w, data_kind kind, uint64_t seed);
bool workload_load(workload *w);

/* Gives the outputs the contents that they had before any run. */
bool workload_reset(workload *w);

/* If the case says packed=1, packs the weights anew, for the context's present choice. */
bool workload_pack(workload *w);

/* Runs libops on the live tensors, with the packed weights if there are any. */
ops_status workload_run(workload *w);

/* The live tensors, or only the outputs, as the host can read them; null on failure. */
const instance *workload_fetch(workload *w, bool outputs_only);

/* Judges the result of one run since the last load or reset. False if that could not be done. */
bool workload_judge(workload *w, const ops_judge_options *options, ops_verdict *verdict);

/* Sets the failure message to the worst element of a verdict. */
void explain_verdict(const ops_verdict *verdict);

#endif
