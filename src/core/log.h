/* The log of calls, and the ranges that profilers show. */
#ifndef OPS_CORE_LOG_H
#define OPS_CORE_LOG_H

#include "core/plan.h"

/* Opens the file that OPS_LOG names, unless the context has a callback. */
ops_status open_log(ops_context *context);
void close_log(ops_context *context);

/* Writes a comment, if there is a log. */
void log_note(ops_context *context, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* As execute(), for a context that has a log or a device with instruments. */
ops_status execute_observed(ops_context *context, const call *c, const plan *p);

/* With a decimal point, whatever the locale. */
sizes_buffer microseconds_text(double seconds);

#endif
