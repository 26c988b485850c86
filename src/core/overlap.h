/* Whether strided tensors share memory. The search is bounded, and a doubt counts as "no". */
#ifndef OPS_CORE_OVERLAP_H
#define OPS_CORE_OVERLAP_H

#include "core/tensor.h"

bool overlaps_itself(const ops_tensor *tensor);
bool tensors_overlap(const ops_tensor *a, const ops_tensor *b);

#endif
