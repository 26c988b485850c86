/* A chain of convolutions, a few rows at a time.
 *
 *     x  ->  layer 0  ->  [ buffer ]  ->  layer 1  ->  [ buffer ]  ->  layer 2  ->  y
 *
 * A task takes a band of y's rows and goes down it in steps. Each buffer holds the rows that the
 * next layer's window still needs, so only rows at the ends of a band are computed twice. A layer's
 * share of a step is an ordinary convolution, planned for one thread. */
#include "conv/strips.h"

#include "act/epilogue.h"
#include "core/parallel.h"
#include "core/plan_cache.h"

#include <string.h>

enum {
    IMAGES,
    CHANNELS,
    ROWS,
    COLUMNS,
    MAX_PIECES = 24,
    SHORTEST_BAND = 14, /* rows, of which about one is then computed twice */
    STEP_PIXELS = 384,  /* enough to hide the cost of starting a convolution */
};

/* What tells apart the plans for one layer. */
typedef struct piece_shape {
    int64_t layer, inputs, outputs, pad_before;
} piece_shape;

typedef struct piece {
    piece_shape shape;
    plan plan;
} piece;

typedef struct job {
    const chain *chain;
    int64_t bands, step;
    /* Of each layer's y, except the last. */
    int64_t row_bytes[OPS_MAX_CHAIN], capacity[OPS_MAX_CHAIN];
    int piece_count;
    piece *pieces;
} job;

/* A task's way down its band. Without `planning` it runs the pieces; with it, it only lists them.
 */
typedef struct walk {
    const job *job;
    job *planning;
    int64_t image;
    char *buffer[OPS_MAX_CHAIN];
    range held[OPS_MAX_CHAIN];
} walk;

static int64_t window_rows(const ops_conv_args *layer, int64_t outputs) {
    return (outputs - 1) * layer->stride[0] + (layer->w->shape[ROWS] - 1) * layer->dilation[0] + 1;
}

/* Some rows of one image: of a caller's tensor, or else of a buffer. */
static ops_tensor strip_of(const ops_tensor *whole, int64_t rows, bool is_buffer) {
    ops_tensor strip = *whole;
    strip.shape[IMAGES] = 1, strip.shape[ROWS] = rows;
    return is_buffer ? ops_tensor_channels_last(strip.dtype, NULL, 4, strip.shape) : strip;
}

static bool add_piece(job *j, piece_shape shape) {
    const chain *c = j->chain;
    ops_conv_args args = *layer_of(c, (int)shape.layer);
    ops_tensor x = strip_of(args.x, shape.inputs, shape.layer > 0);
    ops_tensor y = strip_of(args.y, shape.outputs, shape.layer < c->count - 1), residual;
    if (args.residual)
        residual = strip_of(args.residual, shape.outputs, false), args.residual = &residual;
    args.x = &x, args.y = &y, args.pad_before[0] = shape.pad_before;
    args.pad_after[0] = window_rows(&args, shape.outputs) - shape.inputs - shape.pad_before;

    call part = c->calls[shape.layer];
    memcpy(&part.args, &args, sizeof args);
    const plan *found;
    if (j->piece_count == MAX_PIECES || find_plan(c->context->serial, &part, &found) != OPS_OK)
        return false;
    piece *added = &j->pieces[j->piece_count++];
    added->shape = shape;
    memcpy(&added->plan, found, offsetof(plan, problem) + part.op->problem_bytes);
    return true;
}

static const plan *plan_of(const job *j, piece_shape shape) {
    for (const piece *p = j->pieces; p < j->pieces + j->piece_count; p++)
        if (!memcmp(&p->shape, &shape, sizeof shape))
            return &p->plan;
    return NULL;
}

static void *row_of_tensor(const ops_tensor *t, int64_t image, int64_t row) {
    int64_t offset = image * stride_of(t, IMAGES) + row * stride_of(t, ROWS);
    return (char *)t->data + offset * dtypes[t->dtype].bytes;
}

static void *row_of_y(const walk *w, int index, int64_t row) {
    const chain *c = w->job->chain;
    if (index == c->count - 1)
        return row_of_tensor(layer_of(c, index)->y, w->image, row);
    return w->buffer[index] + (row - w->held[index].first) * w->job->row_bytes[index];
}

static void run_piece(const walk *w, int index, const plan *p, int64_t input, int64_t output) {
    const chain *c = w->job->chain;
    const ops_conv_args *layer = layer_of(c, index);
    launch l = launch_of(c->context->serial, p);
    memcpy(l.data, c->launches[index].data, sizeof l.data);
    l.data[PRODUCT_X] =
        index > 0 ? row_of_y(w, index - 1, input) : row_of_tensor(layer->x, w->image, input);
    l.data[PRODUCT_Y] = row_of_y(w, index, output);
    if (layer->residual)
        l.data[PRODUCT_RESIDUAL] = row_of_tensor(layer->residual, w->image, output);
    p->solver->run(&l); /* the CPU's solvers cannot fail */
}

/* Makes room in a layer's buffer for the wanted rows, and gives those that it still lacks. */
static range make_room(walk *w, int index, range wanted) {
    range *held = &w->held[index];
    int64_t end = wanted.first + wanted.count;
    int64_t kept = max64(held->first + held->count - wanted.first, 0);
    if (kept == 0 || end - held->first > w->job->capacity[index]) {
        if (kept > 0 && !w->planning)
            memmove(w->buffer[index], row_of_y(w, index, wanted.first),
                    (size_t)(kept * w->job->row_bytes[index]));
        held->first = wanted.first;
    }
    held->count = end - held->first;
    return (range){wanted.first + kept, wanted.count - kept};
}

/* Computes rows of a layer's y, and first whatever rows of the earlier layers that takes. */
static bool produce(walk *w, int index, range outputs) {
    if (outputs.count == 0)
        return true;
    const ops_conv_args *layer = layer_of(w->job->chain, index);
    int64_t top = outputs.first * layer->stride[0] - layer->pad_before[0], first = max64(top, 0);
    range inputs = {first,
                    min64(top + window_rows(layer, outputs.count), layer->x->shape[ROWS]) - first};
    if (index > 0 && !produce(w, index - 1, make_room(w, index - 1, inputs)))
        return false;
    piece_shape shape = {index, inputs.count, outputs.count, first - top};
    const plan *p = plan_of(w->job, shape);
    if (w->planning)
        return p || add_piece(w->planning, shape);
    run_piece(w, index, p, inputs.first, outputs.first);
    return true;
}

static bool walk_band(walk *w, int64_t band) {
    const job *j = w->job;
    int last = j->chain->count - 1;
    range rows = split_evenly(layer_of(j->chain, last)->y->shape[ROWS], j->step, j->bands, band);
    for (int64_t done = 0; done < rows.count; done += j->step)
        if (!produce(w, last, (range){rows.first + done, min64(j->step, rows.count - done)}))
            return false;
    return true;
}

static void run_band(const void *state, int64_t task, void *memory) {
    const job *j = state;
    walk w = {.job = j, .image = task / j->bands};
    char *slot = memory;
    for (int i = 0; i < j->chain->count - 1; i++)
        w.buffer[i] = take_from_slot(&slot, j->capacity[i] * j->row_bytes[i]);
    walk_band(&w, task % j->bands);
}

/* Sizes the buffers for so many rows of the last y, and gives their bytes. */
static int64_t size_buffers(job *j, int64_t rows) {
    int64_t bytes = 0;
    for (int i = j->chain->count - 2; i >= 0; i--) {
        const ops_conv_args *reader = layer_of(j->chain, i + 1);
        const ops_tensor *t = reader->x;
        rows = j->capacity[i] = min64(window_rows(reader, rows), t->shape[ROWS]);
        j->row_bytes[i] = t->shape[CHANNELS] * t->shape[COLUMNS] * dtypes[t->dtype].bytes;
        bytes += slot_part(j->capacity[i] * j->row_bytes[i]);
    }
    return bytes;
}

static bool plan_tasks(job *j, config *c) {
    const machine *m = &j->chain->context->machine;
    const ops_tensor *y = layer_of(j->chain, j->chain->count - 1)->y;
    int64_t images = y->shape[IMAGES], rows = y->shape[ROWS];
    if (size_buffers(j, rows) * images < m->l2_bytes * m->threads)
        return false; /* whole tensors stay in the caches anyway */
    j->step = min64(ceil_div(STEP_PIXELS, y->shape[COLUMNS]), rows);
    while (j->step > 1 && size_buffers(j, j->step) > m->l2_bytes / 2)
        j->step--;
    int64_t bytes = size_buffers(j, j->step);
    /* Two bands for each thread let a quick one help a slow one. */
    int64_t wanted = m->threads == 1 ? 1 : ceil_div(2 * (int64_t)m->threads, images);
    j->bands = clamp64(rows / max64(SHORTEST_BAND, j->step), 1, wanted);
    c->tasks = images * j->bands, c->workers = m->threads;
    /* The pieces' own slots lie on the stack, so these must not. */
    c->slot_bytes = max64(bytes, STACK_SLOT_BYTES + 1);
    return bytes <= 2 * m->l2_bytes && c->tasks >= m->threads &&
           4 * c->tasks >= 3 * round_up(c->tasks, m->threads);
}

static bool open_serial_context(ops_context *context) {
    ops_context_options options = ops_context_defaults();
    options.threads = 1, options.workspace_limit = 0, options.tune = OPS_TUNE_OFF;
    options.isa = context->machine.isa_name, options.allocator = context->options.allocator;
    options.tuning_cache = context->tuning, options.backend = "";
    return context->serial || ops_context_create(&options, &context->serial) == OPS_OK;
}

bool run_in_strips(const chain *c) {
    ops_context *context = c->context;
    job j = {.chain = c};
    config tasks = {0};
    if (!plan_tasks(&j, &tasks))
        return false;
    size_t slots = (size_t)slot_workspace_bytes(&tasks);
    size_t bytes = slots + MAX_PIECES * sizeof(piece) + DEVICE_ALIGNMENT;
    launch l = {.context = context, .machine = &context->machine, .config = &tasks};
    if (bytes > context->options.workspace_limit || !open_serial_context(context) ||
        find_workspace(context, bytes, &l.slots) != OPS_OK)
        return false;
    j.pieces = (piece *)(l.slots + slots);
    for (int64_t band = 0; band < j.bands; band++)
        if (!walk_band(&(walk){.job = &j, .planning = &j}, band))
            return false;
    parallel_run(&l, tasks.tasks, run_band, &j);
    return true;
}
