/* Batchnorm and groupnorm with channels last, in memory order. A "set" is the pixels that share
 * statistics: the batch, or for groupnorm one image.
 *
 *     1. measure each channel over each part of a set
 *     2. merge those moments into each group's, and give them to its channels
 *     3. normalize
 *
 * Inference has only the last. The parts depend on the shape alone, so the bits do too. */
#include "core/streaming.h"
#include "norm/cpu.h"

#include <string.h>

enum { KNOB_STREAM };

enum {
    PART_ELEMENTS = 32768, /* make a part's moments cheap to merge... */
    PART_PIXELS = 64,      /* ...however many channels there are */
    MOST_PARTS = 256,
    SHORTEST_ROW = 256,   /* dense pixels are joined into rows of at least so many elements */
    TABLE_ROWS = 32,      /* make a task worth its table */
    BLOCK_CHANNELS = 256, /* the fewest of a measuring task, where parts are cut by channels */
    VECTOR_CYCLES = 3,
    MERGE_CYCLES = 4
};

typedef struct layout {
    int64_t sets, pixels, parts; /* pixels and parts of one set */
    int64_t channels, pitch;     /* pitch: floats of an array with a value for each channel */
    int64_t joined;              /* pixels of a row in step 3 */
} layout;

static layout layout_of(const norm_problem *p) {
    const channel_view *v = &p->view;
    layout s = {.sets = p->kind == OPS_KIND_BATCHNORM ? 1 : v->images,
                .channels = v->channels,
                .joined = 1};
    s.pixels = v->images / s.sets * v->pixels;
    s.parts = clamp64(s.pixels / max64(PART_ELEMENTS / s.channels, PART_PIXELS), 1, MOST_PARTS);
    s.pitch = round_up(s.channels, MAX_LANES);
    while (v->nhwc && s.joined * s.channels < SHORTEST_ROW)
        s.joined *= 2;
    return s;
}

/* The workspace has a mean and a variance array for each set, then three arrays for each part. */
static float *statistics_of_set(const norm_run *r, const layout *s, int64_t set) {
    return (float *)r->launch->shared + 2 * set * s->pitch;
}

static channel_moments moments_of_part(const norm_run *r, const layout *s, int64_t part) {
    float *first = statistics_of_set(r, s, s->sets) + 3 * part * s->pitch;
    return (channel_moments){first, first + s->pitch, first + 2 * s->pitch};
}

static pixel_rows rows_of(const norm_problem *p, int64_t set, range pixels, int64_t joined) {
    pixel_rows rows = {.rows = pixels.count / joined, .length = joined * p->view.channels};
    for (int t = 0; t <= NORM_Y; t++) {
        rows.offset[t] = set * p->view.set_stride[t] + pixels.first * p->view.pixel_stride[t];
        rows.stride[t] = joined * p->view.pixel_stride[t];
    }
    return rows;
}

/* With fewer parts than workers, each is measured in several blocks of channels. */
static int64_t count_blocks(const launch *l, const layout *s) {
    return clamp64(s->channels / BLOCK_CHANNELS, 1,
                   ceil_div(l->config->workers, s->sets * s->parts));
}

static void measure(const void *state, int64_t task, void *slot) {
    (void)slot;
    const norm_run *r = state;
    layout s = layout_of(r->problem);
    int64_t blocks = count_blocks(r->launch, &s), part = task / blocks;
    range channels = split_evenly(s.channels, MAX_LANES, blocks, task % blocks);
    pixel_rows rows =
        rows_of(r->problem, part / s.parts, split_evenly(s.pixels, 1, s.parts, part % s.parts), 1);
    rows.offset[NORM_X] += channels.first, rows.length = channels.count;
    channel_moments to = moments_of_part(r, &s, part);
    to.pivot += channels.first, to.mean += channels.first, to.squares += channels.first;
    SIMD_PICK(channel_kernels, r->launch->machine)->measure_channels(r, &rows, to);
}

/* Sums in double about one part's mean, where f32 data cannot cancel enough to matter. */
static moments merge_group(const norm_run *r, const layout *s, int64_t set, range channels) {
    double origin = moments_of_part(r, s, set * s->parts).pivot[channels.first], sum = 0,
           squares = 0;
    int64_t each = s->pixels / s->parts, longer = s->pixels % s->parts;
    for (int64_t part = 0; part < s->parts; part++) {
        channel_moments m = moments_of_part(r, s, set * s->parts + part);
        double count = (double)(each + (part < longer));
        for (int64_t c = channels.first; c < channels.first + channels.count; c++) {
            double mean = m.pivot[c] - origin + m.mean[c];
            sum += count * mean;
            squares += m.squares[c] + count * mean * mean;
        }
    }
    double count = (double)(s->pixels * channels.count), mean = sum / count;
    return (moments){count, origin + mean, squares - sum * mean};
}

/* Groups of one merging task: a cache line of each array. */
static int64_t groups_per_task(const norm_problem *p) {
    return ceil_div(MAX_LANES, p->view.channels / p->view.groups);
}

static void merge(const void *state, int64_t task, void *slot) {
    (void)slot;
    const norm_run *r = state;
    const norm_problem *p = r->problem;
    layout s = layout_of(p);
    int64_t groups = p->view.groups, width = s.channels / groups, first = task * groups_per_task(p);
    for (int64_t i = first; i < min64(first + groups_per_task(p), s.sets * groups); i++) {
        int64_t set = i / groups, group = i % groups;
        moments m = merge_group(r, &s, set, (range){group * width, width});
        float *statistics = statistics_of_set(r, &s, set) + group * width;
        for (int64_t c = 0; c < width; c++)
            statistics[c] = (float)m.mean, statistics[s.pitch + c] = variance_of(m);
        /* With contiguous channels, the nest has the groups of an image innermost. */
        cursor at = cursor_at(&p->groups, i);
        save_statistics(r, &at, m);
    }
}

static channel_table make_table(const norm_run *r, const layout *s, int64_t set, float *slot) {
    const int64_t pitch = s->joined * s->pitch;
    const channel_kernels *kernels = SIMD_PICK(channel_kernels, r->launch->machine);
    channel_table table = {slot, slot + pitch, slot + 2 * pitch};
    if (r->problem->given_statistics) {
        kernels->fill_table(r, vector_of(r, NORM_RUNNING_MEAN), vector_of(r, NORM_RUNNING_VAR),
                            table);
    } else {
        const float *mean = statistics_of_set(r, s, set);
        kernels->fill_table(r, float_view(mean, 0), float_view(mean + s->pitch, 0), table);
    }
    for (int64_t done = s->channels; done < s->joined * s->channels; done *= 2)
        for (float *array = slot; array < slot + 3 * pitch; array += pitch)
            memcpy(array + done, array, (size_t)done * sizeof *array);
    return table;
}

static void normalize(const void *state, int64_t task, void *slot) {
    const norm_run *r = state;
    const channel_kernels *kernels = SIMD_PICK(channel_kernels, r->launch->machine);
    layout s = layout_of(r->problem);
    range all = split_evenly(s.sets * s.pixels, s.joined, r->launch->config->tasks, task);
    for (int64_t at = all.first, end = all.first + all.count; at < end;) {
        int64_t set = at / s.pixels;
        range pixels = {at % s.pixels, min64(end, (set + 1) * s.pixels) - at};
        int64_t rest = pixels.count % s.joined;
        channel_table table = make_table(r, &s, set, slot);
        pixel_rows rows = rows_of(r->problem, set, pixels, s.joined);
        kernels->normalize_channels(r, &rows, table);
        rows = rows_of(r->problem, set, (range){pixels.first + pixels.count - rest, rest},
                       max64(rest, 1));
        kernels->normalize_channels(r, &rows, table);
        at += pixels.count;
    }
}

static ops_status run(const launch *l) {
    norm_run r = norm_run_of(l, l->config->knob[KNOB_STREAM]);
    const norm_problem *p = r.problem;
    if (!p->given_statistics) {
        layout s = layout_of(p);
        parallel_run(l, s.sets * s.parts * count_blocks(l, &s), measure, &r);
        parallel_run(l, ceil_div(s.sets * p->view.groups, groups_per_task(p)), merge, &r);
    }
    parallel_run(l, l->config->tasks, normalize, &r);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const channel_view *v = &((const norm_problem *)r->problem)->view;
    if (!v->channels_last || v->images * v->pixels == 0)
        return "it needs a batchnorm or groupnorm with evenly spaced pixels of contiguous channels";
    return NULL;
}

static void propose(const request *r, offers *to) {
    const norm_problem *p = r->problem;
    layout s = layout_of(p);
    double vectors = (double)ceil_div(s.joined * s.channels, r->machine->lanes);
    config c = {.slot_bytes = 3 * s.joined * s.pitch * (int64_t)sizeof(float)};
    double cycles = vectors * VECTOR_CYCLES;
    if (!p->given_statistics) {
        c.shared_bytes = s.sets * (2 + 3 * s.parts) * s.pitch * (int64_t)sizeof(float);
        cycles = 2 * cycles +
                 (double)(s.joined * s.parts * s.channels * MERGE_CYCLES) / (double)s.pixels;
    }
    int64_t rows = ceil_div(s.sets * s.pixels, s.joined);
    int64_t batches = min64(round_up(ceil_div(rows, TABLE_ROWS), r->machine->threads), rows);
    spread(&c, r->machine, batches, cycles * (double)rows / (double)batches);
    offer_norm_stores(r, to, c);
}

const solver norm_channels = {"norm.channels", refuse, propose, run};
