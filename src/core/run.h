#ifndef OPS_CORE_RUN_H
#define OPS_CORE_RUN_H

#include "core/operator.h"

/* The body of an operator's public function: ops_run(), for this operator's arguments only. */
ops_status run_operator(ops_context *context, const op_def *op, const void *args);

#endif
