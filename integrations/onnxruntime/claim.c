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

/* Returns the last stage. */
static int assign_stages(const graph *g, int *stages) {
    int last = 0;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = &g->nodes[i];
        int stage = 0;
        for (int j = 0; j < n->input_count; j++)
            if (n->inputs[j] && n->inputs[j]->producer)
                stage = (int)max64(stage, stages[n->inputs[j]->producer - g->nodes]);
        stages[i] = stage + (stage % 2 != (n->op != NULL));
        last = (int)max64(last, stages[i]);
    }
    return last;
}

static void claim_stages(void *state) {
    claim *c = state;
    graph *g = &c->g;
    /* ONNX Runtime numbers the groups of each graph from 0, and then finds that their names clash.
     * So the bodies of If, Loop and Scan are left to it. */
    const OrtNode *parent;
    ORT(Graph_GetParentNode, c->model, &parent);
    if (parent)
        return;
    const OrtNode **originals = import_nodes(g, c->model);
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
