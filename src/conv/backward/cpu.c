#include "conv/backward/cpu.h"
#include "conv/backward/rows.h"

enum {
    MOST_SPLITS = 64,
    SHORTEST_SPLIT = 64, /* pixels */
    /* Where splits must not depend on the threads: enough for a large machine, while small beside
     * the factors. */
    FIXED_SPLIT_PIXELS = 2048,
    FIXED_SPLITS_BYTES = 4 << 20,
    ADDED_AT_ONCE = 512 /* sums */
};

static sum_target gradient_target(const sum_job *job) {
    const weights_problem *p = job->problem;
    return (sum_target){job->launch->machine,
                        {job->launch->data[job->output], p->dtype[job->output]},
                        p->dw,
                        p->accumulate};
}

static float *partial_sums(const sum_job *job, int64_t split) {
    return (float *)job->launch->shared + split * job->problem->dw_elements;
}

sum_target target_of(const sum_job *job, int64_t split) {
    if (job->splits == 1)
        return gradient_target(job);
    return (sum_target){job->launch->machine, float_view(partial_sums(job, split), 0),
                        partial_strides(&job->problem->plain, &job->problem->windowed), false};
}

int64_t tap_offset(const weights_problem *p, const filter_strides *strides, int64_t tap) {
    int64_t offset = 0;
    for (int axis = WIDTH; axis >= DEPTH; tap /= p->windowed.axis[axis--].taps)
        offset += tap % p->windowed.axis[axis].taps * strides->axis[axis];
    return offset;
}

void store_sums(const sum_target *to, sum_place place, matrix sums, int64_t rows, int64_t cols) {
    view y = view_from((view){to->first.data, to->first.dtype, place.row, place.col}, place.offset);
    const copy_kernels *kernels = SIMD_PICK(copy_kernels, to->machine);
    /* Rows of what the gradient holds, in pieces that fit the stack. */
    for (int64_t i = 0; to->accumulate && i < rows; i++)
        for (int64_t j = 0; j < cols; j += ADDED_AT_ONCE) {
            float held[ADDED_AT_ONCE], *sum = matrix_at(sums, i, j).data;
            int64_t length = min64(ADDED_AT_ONCE, cols - j);
            kernels->copy(float_view(held, 0), view_at(y, i, j), 1, length);
            for (int64_t at = 0; at < length; at++)
                sum[at] += held[at];
        }
    kernels->copy(y, as_view(sums), rows, cols);
}

/* Adds the splits of a range of dw's elements, which is whole rows of channels or a part of one. */
static void add_piece(const sum_job *job, range piece) {
    const weights_problem *p = job->problem;
    int64_t channels = p->windowed.channels;
    float sums[ADDED_AT_ONCE] = {0};
    const float *parts[MOST_SPLITS];
    for (int64_t split = 0; split < job->splits; split++)
        parts[split] = partial_sums(job, split) + piece.first;
    SIMD_PICK(gradient_kernels, job->launch->machine)
        ->add_products(sums, parts, (pixel_rows){0}, job->splits, piece.count);

    sum_target to = gradient_target(job);
    for (int64_t done = 0, length; done < piece.count; done += length) {
        int64_t shape[] = {p->groups, p->plain.channels, p->taps, channels}, at[4];
        unravel(piece.first + done, 4, shape, at);
        length = min64(channels - at[3], piece.count - done);
        int64_t taps = 1; /* narrow rows go a row of the filter at a time */
        if (length == channels)
            taps = min64((piece.count - done) / channels,
                         p->windowed.axis[WIDTH].taps - at[2] % p->windowed.axis[WIDTH].taps);
        int64_t offset = at[0] * p->dw.group + at[1] * p->dw.filter + tap_offset(p, &p->dw, at[2]) +
                         at[3] * p->dw.channel;
        store_sums(&to, (sum_place){offset, p->dw.axis[WIDTH], p->dw.channel},
                   (matrix){sums + done, channels, 1}, taps, length);
        length *= taps;
    }
}

static void add_splits(const void *state, int64_t task, void *slot) {
    (void)slot;
    const sum_job *job = state;
    int64_t first = task * ADDED_AT_ONCE;
    add_piece(job, (range){first, min64(ADDED_AT_ONCE, job->problem->dw_elements - first)});
}

static void run_job(const sum_job *job, int64_t tasks, task_fn task) {
    parallel_run(job->launch, tasks, task, job);
    if (job->splits > 1)
        parallel_run(job->launch, ceil_div(job->problem->dw_elements, ADDED_AT_ONCE), add_splits,
                     job);
}

static weights_problem problem_of_bias(const weights_problem *whole) {
    weights_problem p = *whole;
    p.groups = p.dw_elements = p.dtype[WEIGHTS_DBIAS] ? p.dy.channels : 0;
    p.plain = p.dy, p.plain.channels = 1, p.windowed = p.plain;
    p.pixels = p.dy_pixels, p.taps = 1;
    p.dw = (filter_strides){.group = p.dbias_stride, .channel = 1};
    return p;
}

ops_status run_sums(const launch *l, task_fn task) {
    const weights_problem *p = l->problem;
    const int64_t *knob = l->config->knob;
    if (p->dw_elements)
        run_job(&(sum_job){l, p, knob, WEIGHTS_DW, knob[SUM_KNOB_SPLITS]}, l->config->tasks, task);
    weights_problem bias = problem_of_bias(p);
    if (bias.dw_elements) {
        int64_t own[MAX_KNOBS] = {[SUM_KNOB_COL_PARTS] = lanes_parts(&bias)};
        sum_job job = {l, &bias, own, WEIGHTS_DBIAS, knob[SUM_KNOB_BIAS_SPLITS]};
        run_job(&job, job.splits * own[SUM_KNOB_COL_PARTS], sum_in_lanes);
    }
    return OPS_OK;
}

static int64_t fixed_splits(const request *r, const weights_problem *p) {
    int64_t limit =
        r->workspace_limit < FIXED_SPLITS_BYTES ? (int64_t)r->workspace_limit : FIXED_SPLITS_BYTES;
    int64_t fitting = (limit - 2 * DEVICE_ALIGNMENT) / (4 * max64(p->dw_elements, 1));
    return clamp64(min64(p->pixels / FIXED_SPLIT_PIXELS, fitting), 1, MOST_SPLITS);
}

int64_t next_splits(const request *r, int64_t tasks, int64_t previous) {
    const weights_problem *p = r->problem;
    if (r->reproducible)
        return previous ? 0 : fixed_splits(r, p);
    /* None; those that give each thread a task; and those that let quick threads help slow ones. */
    int64_t threads = r->machine->threads, most = min64(p->pixels / SHORTEST_SPLIT, MOST_SPLITS);
    const int64_t wanted[] = {1, min64(threads / tasks, most),
                              threads > 1 ? min64(4 * threads / tasks, most) : 1};
    for (int i = 0; i < COUNT_OF(wanted); i++)
        if (wanted[i] > previous)
            return wanted[i];
    return 0;
}

void offer_sums(const request *r, offers *to, config c, int64_t tasks, double cycles_per_task) {
    const double split_cycles = 0.5, bias_cycles = 0.4; /* for each element */
    const weights_problem *p = r->problem;
    weights_problem bias = problem_of_bias(p);
    int64_t splits = c.knob[SUM_KNOB_SPLITS];
    int64_t elements = splits > 1 ? splits * p->dw_elements : 0;
    double more_cycles = (double)elements * split_cycles;
    if (bias.dw_elements) {
        int64_t own = c.knob[SUM_KNOB_BIAS_SPLITS] = fixed_splits(r, &bias);
        elements = max64(elements, own > 1 ? own * bias.dw_elements : 0);
        more_cycles += (double)bias.pixels * (double)bias.groups * bias_cycles;
        c.slot_bytes = max64(c.slot_bytes, lanes_slot_bytes(&bias, lanes_parts(&bias)));
        tasks = p->dw_elements ? tasks : own * lanes_parts(&bias);
    }
    c.shared_bytes = elements * (int64_t)sizeof(float);
    schedule(&c, r->machine, tasks, cycles_per_task + more_cycles / (double)tasks);
    offer(to, &c);
}

static const solver *const solvers[] = {&conv_weights_lanes, &conv_weights_winograd,
                                        &conv_weights_direct, NULL};
const solver_list conv_weights_cpu_solvers = {check_gradient_types, solvers};
