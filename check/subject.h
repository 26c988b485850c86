/* What is judged, libops or a plugin, behind one interface. Only the child process has one. */
#ifndef OPS_CHECK_SUBJECT_H
#define OPS_CHECK_SUBJECT_H

#include "check/options.h"
#include "harness/plugin.h"
#include "harness/workload.h"

#include <stdatomic.h>

typedef struct subject {
    const options *options;
    ops_context *context, *host; /* the device's, and a CPU's for the judge */
    plugin plugin;
    ops_backend_plan plan;
    bool is_prepared;
    /* Counts up on the way into the backend and on the way out, so the parent can time a call. */
    _Atomic unsigned *crossings;
} subject;

bool subject_open(subject *s, const options *o, _Atomic unsigned *crossings);
void subject_close(subject *s);

/* Such as "onednn (oneDNN 3.13)". */
void subject_title(const subject *s, char text[TEXT_SIZE]);

/* Runs a workload to its end, and notes the algorithm and the class in `r`. Until
 * subject_forget(), later workloads must be of the same case. False sets the failure message, and
 * *why to the outcome. */
bool subject_run(subject *s, workload *w, result *r, outcome *why);
void subject_forget(subject *s);

#endif
