/* A chain must give what its layers give one by one. Small integers keep every sum exact. */
#include "core/context.h"
#include "tests/solvers.h"

#include <ops/conv_chain.h>

#include <stdlib.h>
#include <string.h>

typedef struct network {
    int count;
    workload layers[OPS_MAX_CHAIN];
    ops_conv_args args[OPS_MAX_CHAIN];
    const ops_conv_args *list[OPS_MAX_CHAIN];
} network;

/* Only the first line has the sizes of its input. */
static void build(network *net, const char *const *lines) {
    if (!testing_cuda())
        context->machine.l2_bytes = 16 << 10; /* so that small images overflow it */
    *net = (network){0};
    for (int i = 0; i < OPS_MAX_CHAIN && lines[i]; i++, net->count++) {
        workload *layer = &net->layers[i];
        const ops_tensor *x = i ? net->args[i - 1].y : NULL;
        if (x)
            make_workload(layer, "conv n=%d c=%d in=%dx%d math=strict %s", (int)x->shape[0],
                          (int)x->shape[1], (int)x->shape[2], (int)x->shape[3], lines[i]);
        else
            make_workload(layer, "conv math=strict %s", lines[i]);
        MUST(workload_fill(layer, DATA_INTEGERS, (uint64_t)i) && workload_pack(layer));
        ops_case_set_packed(layer->live.call, layer->packed);
        net->args[i] = *(const ops_conv_args *)ops_case_args(layer->live.call);
        net->args[i].x = x ? x : net->args[i].x;
        net->list[i] = &net->args[i];
    }
}

static void demolish(network *net) {
    for (int i = 0; i < net->count; i++)
        workload_destroy(&net->layers[i]);
}

/* A copy of a layer's y. */
static block fetch_y(network *net, int layer) {
    const ops_tensor *y = net->args[layer].y;
    block copy = {.bytes = ops_tensor_bytes(y, NULL)};
    copy.start = must_allocate(copy.bytes, 1);
    MUST(!ops_memcpy(context, copy.start, y->data, copy.bytes) && !ops_synchronize(context));
    return copy;
}

static bool still_holds(network *net, int layer, block earlier) {
    block now = fetch_y(net, layer);
    bool same = !memcmp(now.start, earlier.start, now.bytes);
    free(now.start);
    free(earlier.start);
    return same;
}

/* Says whether it ran in strips, which leave the first y unwritten. */
static bool check_network(network *net) {
    for (int i = 0; i < net->count; i++)
        MUST(succeeded(context, ops_conv(context, net->list[i])));
    block expected = fetch_y(net, net->count - 1);
    for (int i = 0; i < net->count; i++)
        MUST(workload_reset(&net->layers[i]) && workload_load(&net->layers[i]));
    block unwritten = fetch_y(net, 0);
    MUST(succeeded(context, ops_conv_chain(context, net->list, net->count)));
    MUST(still_holds(net, net->count - 1, expected));
    bool in_strips = still_holds(net, 0, unwritten);
    demolish(net);
    return in_strips;
}

static const char *const chains[][OPS_MAX_CHAIN] = {
    {"c=5 in=87x19 k=33 kernel=1 bias=1 act=clamp", "k=33 groups=33 kernel=3 pad=1 act=clamp",
     "k=7 kernel=1 bias=1 residual=1"},
    {"n=3 c=4 in=45x21 k=17 kernel=1 act=relu",
     "k=17 groups=17 kernel=5 pad=1 pad_after=2 stride=2", "k=9 kernel=1 beta=1"},
    {"n=3 c=3 in=61x40 k=16 kernel=3 stride=2 pad=1 act=relu",
     "k=16 groups=16 kernel=3 pad=2 dilation=2", "k=8 kernel=1 act=clamp", "k=5 kernel=2"},
    {"n=3 c=40 in=90x13 k=40 groups=40 kernel=3 pad=1 dtype=bf16", "k=9 kernel=1 dtype=bf16"},
};

TEST(strips_give_what_whole_layers_do) {
    for (int i = 0; i < LENGTH(chains); i++) {
        network net;
        build(&net, chains[i]);
        assert_true(check_network(&net) != testing_cuda());
    }
}

TEST(other_chains_run_layer_by_layer) {
    static const char *const others[][OPS_MAX_CHAIN] = {
        {"c=5 in=87x19 k=33 kernel=1 packed=0", "k=7 kernel=3"},
        {"c=5 in=87x19 k=33 kernel=1 residual=1", "k=7 kernel=3"},
        {"c=5 in=87x19 k=33 kernel=1", "k=7 kernel=2 stride=2 transposed=1"},
        {"c=5 in=87x19 k=33 kernel=1", "k=7 kernel=3 pad=4"},
        {"c=5 in=87x19 k=33 kernel=1"}};
    for (int i = 0; i < LENGTH(others); i++) {
        network net;
        build(&net, others[i]);
        assert_false(check_network(&net));
    }
}

TEST(the_last_y_may_reuse_the_first_x) {
    network net;
    build(&net, (const char *[]){"c=5 in=87x19 k=33 kernel=1", "k=5 kernel=3 pad=1", NULL});
    net.args[1].y = net.args[1].residual = net.args[0].x;
    check_network(&net);
}

TEST(a_bad_chain_is_refused_before_any_layer_runs) {
    network net;
    build(&net, chains[0]);
    block unwritten = fetch_y(&net, 0);
    ops_tensor elsewhere = *net.args[2].x;
    elsewhere.data = net.args[0].y->data;
    net.args[2].x = &elsewhere;
    assert_int_equal(ops_conv_chain(context, net.list, 3), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "conv_chain: layer 2: x must be the y of");
    assert_int_equal(ops_conv_chain(context, net.list, 0), OPS_INVALID_ARGUMENT);
    assert_true(still_holds(&net, 0, unwritten));
    demolish(&net);
}
