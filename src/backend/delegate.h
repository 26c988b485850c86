/* A context that is opened on a plugin. The plugin is offered each call first, and the context's
 * own solvers take those that it declines. */
#ifndef OPS_BACKEND_DELEGATE_H
#define OPS_BACKEND_DELEGATE_H

#include "core/plan.h"

typedef struct delegate delegate;

/* Opens the plugin `name`, or with null the one that OPS_BACKEND names. *result is null if there
 * is none. */
ops_status open_delegate(ops_context *context, const char *name, delegate **result);
void close_delegate(delegate *self);

/* Checks a call, and gives the plan that runs it on the plugin, or null if it is not the plugin's.
 * The plan is valid until the next use of the delegate. */
ops_status find_delegated_plan(delegate *self, const call *c, const plan **found);

#endif
