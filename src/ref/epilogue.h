#ifndef OPS_REF_EPILOGUE_H
#define OPS_REF_EPILOGUE_H

#include "act/epilogue.h"
#include "ref/reference.h"

/* Finishes the sum for y[index]. Scale and bias are read at `index` within `channel_rank` axes. */
bounded ref_epilogue(const epilogue_args *e, bounded sum, const int64_t *index, int channel_rank);

#endif
