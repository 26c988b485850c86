#include "fusion/fusion.h"

/* In the order of the passes: each may build on those before it. */
static fusion_rule *const rules[] = {fuse_activation, fuse_norm,       fuse_attention,
                                     fold_batchnorm,  fuse_dequantize, fuse_rescaling,
                                     fuse_epilogue,   fuse_quantize};

void fuse(graph *g) {
    for (int i = 0; i < COUNT_OF(rules); i++)
        for (node *n = g->nodes; n < g->nodes + g->node_count; n++)
            if (is_live(n) && n->output_count == 1 && !n->outputs[0]->is_early)
                rules[i](g, n);
}

node new_node(graph *g, const operation *op, const node *last) {
    return (node){op,
                  op->name,
                  last->label,
                  .input_count = INPUT_SLOTS,
                  .inputs = NEW(&g->memory, value *, INPUT_SLOTS),
                  .packed = last->packed};
}

node copy_node(graph *g, const node *original) {
    node twin = *original;
    twin.input_count = INPUT_SLOTS;
    twin.inputs = pool_copy(&g->memory, original->inputs, sizeof(value *) * INPUT_SLOTS);
    return twin;
}

static void drop_inputs(const node *n) {
    for (int i = 0; i < n->input_count; i++) {
        value *v = n->inputs[i];
        if (v && --v->uses == 0 && v->producer && !is_live(v->producer))
            drop_inputs(v->producer);
    }
}

void replace(graph *g, node *last, node fused) {
    fused.outputs = last->outputs, fused.output_count = last->output_count;
    fused.unfused = pool_copy(&g->memory, last, sizeof *last);
    for (int i = 0; i < fused.input_count; i++)
        if (fused.inputs[i])
            fused.inputs[i]->uses++;
    drop_inputs(last);
    *last = fused;
}

node *private_producer(const value *v) {
    return v->uses == 1 && v->producer && v->producer->output_count == 1 ? v->producer : NULL;
}
