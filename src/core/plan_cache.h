/* Each context's bounded cache of plans, keyed by everything in a call but its addresses. */
#ifndef OPS_CORE_PLAN_CACHE_H
#define OPS_CORE_PLAN_CACHE_H

#include "core/plan.h"

/* At most SETS * WAYS plans, of under 4 KiB each, are kept. */
enum { PLAN_CACHE_SETS = 256, PLAN_CACHE_WAYS = 4 };

/* The plan stays valid until the next call on the context. */
ops_status find_plan(ops_context *context, const call *c, const plan **found);

void forget_plans(ops_context *context);

#endif
