#ifndef OPS_TUNE_KEY_H
#define OPS_TUNE_KEY_H

#include "core/choose.h"
#include "tune/table.h"

/* Writes the key of a call in the tuning cache: all that can change the choice. With PLAN_TO_PACK
 * the format of the weights is left open. */
ops_status write_tuning_key(ops_context *context, const call *c, plan_purpose purpose,
                            char key[CHOICE_LINE_SIZE]);

#endif
