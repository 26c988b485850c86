/* A 1x1 convolution without padding: one GEMM whose rows are the pixels. */
#include "conv/cpu.h"
#include "core/parallel.h"

static const char *refuse(const request *r) {
    const conv_problem *p = r->problem;
    if (conv_taps(p) != 1 || p->transposed || p->empty_sum)
        return "it takes a 1x1 filter that is not transposed";
    for (const conv_axis *a = p->axis; a < p->axis + AXES; a++)
        if (a->pad != 0 || input_span(a, a->out) > a->in)
            return "it takes no padding";
    return NULL;
}

static void propose(const request *r, offers *to) {
    product_shape shape = conv_shape(r->problem);
    propose_products(r, to, &shape);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    conv_task t = conv_task_of(l, task);
    pixel_box outputs = all_outputs(p), inputs = outputs;
    for (int axis = 0; axis < AXES; axis++)
        inputs.axis[axis].step = p->axis[axis].stride;

    product pr;
    start_conv_product(&pr, l, &t, t.pixels.count, slot);
    list_outputs(&pr.out, 0, p, &outputs, t.pixels);
    list_pixels(&inputs, t.pixels, &p->x, pr.a.at);
    product_add(&pr, (run){0, 0, p->channels});
    product_finish(&pr);
}

static ops_status run_pointwise(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

const solver conv_pointwise = {"conv.pointwise", refuse, propose, run_pointwise};
