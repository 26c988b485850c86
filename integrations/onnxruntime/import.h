#ifndef PROVIDER_IMPORT_H
#define PROVIDER_IMPORT_H

#include "graph.h"

/* Returns the original of each node. Constants still lie in ONNX Runtime's memory. */
const OrtNode **import_nodes(graph *g, const OrtGraph *from);

/* The inputs and outputs, in the order of the node that stands for the graph in its model. */
void import_boundary(graph *g, const OrtNode *fused);

/* The type, shape and data of a dense tensor. The type is 0 if libops cannot describe it. */
ops_tensor import_tensor(const OrtValue *from);

#endif
