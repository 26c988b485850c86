/* Choosing a plan: from the tuning cache, by measurement, or by the cost model. */
#ifndef OPS_TUNE_TUNER_H
#define OPS_TUNE_TUNER_H

#include "core/choose.h"

/* Settles a new context's tuning options, and gives it its cache. */
ops_status start_tuning(ops_context *context);

/* As make_plan(). Trouble with tuning is no failure: it leaves the model's pick. */
ops_status decide_plan(ops_context *context, const call *c, plan_purpose purpose, plan *p);

#endif
