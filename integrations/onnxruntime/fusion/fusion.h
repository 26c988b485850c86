/* Fusion replaces the last node of a pattern with one that does all its work. The nodes before it
 * stay, though unused: shapes are not known yet, and those that a fused node does not suit fall
 * back on them. */
#ifndef PROVIDER_FUSION_H
#define PROVIDER_FUSION_H

#include "operators/product.h"

void fuse(graph *g);

/* Each tries to fuse a pattern that ends with `last`. */
typedef void fusion_rule(graph *g, node *last);
fusion_rule fuse_activation, fuse_norm, fuse_attention;     /* formulas.c */
fusion_rule fold_batchnorm, fuse_epilogue;                  /* epilogue.c */
fusion_rule fuse_dequantize, fuse_rescaling, fuse_quantize; /* quantized.c */

/* A node to fill in: a new one, or a copy. */
node new_node(graph *g, const operation *op, const node *last);
node copy_node(graph *g, const node *original);

void replace(graph *g, node *last, node fused);

/* The node that gives `v` to one reader and no other, or null. */
node *private_producer(const value *v);

#endif
