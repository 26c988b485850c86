/* A compiled group of nodes, which ONNX Runtime runs as one. */
#ifndef PROVIDER_PROGRAM_H
#define PROVIDER_PROGRAM_H

#include "runner.h"

OrtStatus *compile_program(session *s, const OrtGraph *group, const OrtNode *fused,
                           OrtNodeComputeInfo **result);
void free_program(OrtNodeComputeInfo *compiled);

#endif
