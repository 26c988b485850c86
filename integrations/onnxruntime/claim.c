/* A group runs as one node, so no path may leave it and come back. Nodes are therefore put into
 * stages, by turns ONNX Runtime's (even) and the provider's (odd), each as early as its inputs
 * allow. Every odd stage is a group. */
#include "claim.h"

#include "import.h"

typedef struct claim {
    const OrtGraph *model;
    OrtEpGraphSupportInfo *support;
    graph g;
} claim;

static int *stage_of_producer(const graph *g, int *stages, const value *v) {
    return v && v->producer ? &stages[v->producer - g->nodes] : NULL;
}

/* A DequantizeLinear goes with its only reader, whoever runs that, since they fuse. */
static void delay_dequantizers(const graph *g, int *stages) {
    for (int i = 0; i < g->node_count; i++)
        for (int j = 0; j < g->nodes[i].input_count; j++) {
            const value *v = g->nodes[i].inputs[j];
            if (v && v->uses == 1 && is_op(v->producer, "DequantizeLinear"))
                *stage_of_producer(g, stages, v) = stages[i];
        }
}

/* Returns the last stage. */
static int assign_stages(const graph *g, int *stages) {
    int last = 0;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = &g->nodes[i];
        int stage = 0;
        for (int j = 0; j < n->input_count; j++) {
            const int *earlier = stage_of_producer(g, stages, n->inputs[j]);
            stage = earlier && *earlier > stage ? *earlier : stage;
        }
        /* Likewise, a QuantizeLinear stays with its producer. */
        bool follows = is_op(n, "QuantizeLinear") && n->inputs[0]->producer;
        stages[i] = stage + (!follows && stage % 2 != (n->op != NULL));
        last = (int)max64(last, stages[i]);
    }
    delay_dequantizers(g, stages);
    return last;
}

/* The bodies of If, Loop and Scan are left alone: ONNX Runtime numbers the groups of each graph
 * from 0, and then finds that their names clash. Release 1.23 does not tell a body's parent. */
static bool is_body(const claim *c) {
    const OrtNode *parent;
    ORT(Graph_GetParentNode, c->model, &parent);
    for (const value *v = c->g.values; v; v = v->next)
        if (v->is_captured)
            return true;
    return parent;
}

static void claim_stages(void *state) {
    claim *c = state;
    graph *g = &c->g;
    const OrtNode **originals = import_nodes(g, c->model);
    if (is_body(c))
        return;
    const OrtNode **group = NEW(&g->memory, const OrtNode *, g->node_count);
    int *stages = NEW(&g->memory, int, g->node_count), last = assign_stages(g, stages);
    const OrtNodeFusionOptions options = {API_VERSION, .drop_constant_initializers = true};
    for (int stage = 1; stage <= last; stage += 2) {
        int count = 0;
        bool computes = false;
        for (int i = 0; i < g->node_count; i++)
            if (stages[i] == stage) {
                group[count++] = originals[i];
                computes |= !g->nodes[i].op->is_glue;
            }
        if (computes || count == g->node_count)
            check_ort(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(c->support, group,
                                                                         (size_t)count, &options));
    }
}

OrtStatus *claim_nodes(const OrtGraph *model, OrtEpGraphSupportInfo *support) {
    claim c = {model, support};
    OrtStatus *status = attempt(claim_stages, &c);
    free_graph(&c.g);
    return status;
}
