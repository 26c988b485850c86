/* The list of operators. The build defines EACH_OPERATOR from their definitions. */
#include "core/operator.h"

#define DECLARE(op) extern const op_def op;
EACH_OPERATOR(DECLARE)

#define ADDRESS(op) &(op),
const op_def *const operators[] = {EACH_OPERATOR(ADDRESS) NULL};
