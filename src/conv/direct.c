/* Any convolution as products that read x where it lies, with no im2col and no workspace.
 *
 * The output is cut into regions, one for each choice of a segment along every axis. Within a
 * region all pixels use the same taps, so padding is skipped rather than multiplied. Pixels are
 * numbered region by region, and a task takes a range of those numbers. */
#include "conv/segments.h"
#include "core/parallel.h"

typedef struct task_state {
    const launch *launch;
    void *slot;
    conv_task task;
    segment region[AXES];
    int64_t passed; /* the pixels of the regions so far */
} task_state;

static void run_region(task_state *t) {
    const conv_problem *p = t->launch->problem;
    pixel_box outputs = {.images = {0, 1, p->batch}}, inputs = outputs;
    tap_span spans[AXES];
    bool sums = !p->empty_sum;
    for (int axis = 0; axis < AXES; axis++) {
        outputs.axis[axis] = t->region[axis].outputs;
        inputs.axis[axis] = t->region[axis].inputs;
        spans[axis] =
            (tap_span){t->region[axis].taps, t->region[axis].input_per_tap * p->x.axis[axis]};
        sums &= t->region[axis].taps.count > 0;
    }
    int64_t size = box_size(&outputs), first = t->task.pixels.first - t->passed;
    range pixels = {max64(first, 0), min64(first + t->task.pixels.count, size) - max64(first, 0)};
    t->passed += size;
    if (pixels.count <= 0)
        return;

    product pr;
    start_conv_product(&pr, t->launch, &t->task, pixels.count, t->slot);
    list_outputs(&pr.out, 0, p, &outputs, pixels);
    if (sums) {
        list_pixels(&inputs, pixels, &p->x, pr.a.at);
        add_taps(&pr, t->launch, spans);
    } else {
        product_sum_nothing(&pr);
    }
    product_finish(&pr);
}

/* Visits the regions that share the segments chosen before `axis`; each position along `axis`
 * stands for `pixels_each` pixels. */
static void visit_regions(task_state *t, int axis, int64_t pixels_each) {
    const conv_problem *p = t->launch->problem;
    if (axis == AXES) {
        run_region(t);
        return;
    }
    int64_t per_position = pixels_each / p->axis[axis].out;
    segment_walk walk = walk_segments(p, axis);
    while (t->passed < t->task.pixels.first + t->task.pixels.count &&
           next_segment(&walk, &t->region[axis])) {
        int64_t pixels = per_position * t->region[axis].outputs.count;
        if (t->passed + pixels <= t->task.pixels.first)
            t->passed += pixels;
        else
            visit_regions(t, axis + 1, pixels);
    }
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    task_state t = {.launch = l, .slot = slot, .task = conv_task_of(l, task)};
    visit_regions(&t, DEPTH, p->batch * conv_pixels(p));
}

static ops_status run_direct(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    product_shape shape = conv_shape(p);
    for (int axis = 0; axis < AXES; axis++) {
        segment s;
        double products = 0;
        int64_t segments = 0;
        for (segment_walk walk = walk_segments(p, axis); next_segment(&walk, &s); segments++)
            products += (double)s.outputs.count * (double)s.taps.count;
        shape.work *= products / (double)p->axis[axis].out / (double)p->axis[axis].taps;
        shape.regions *= segments;
    }
    if (p->empty_sum && r->constant_weights)
        product_propose(r, to, &shape, &(config){.format.variant = ANY_FORMAT});
    else
        propose_products(r, to, &shape);
}

const solver conv_direct = {"conv.direct", NULL, propose, run_direct};
