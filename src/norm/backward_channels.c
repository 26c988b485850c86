/* Batchnorm's and groupnorm's gradients. A "set" is the pixels that share statistics: the batch, or
 * for groupnorm one image. A "unit" is a tile of whole groups of one set, which with the channels
 * last is all of them. Each unit goes through
 *
 *     prepare     the terms that its statistics give
 *     measure     the sums of dz and dz * (x - mean), for each channel of each part
 *     conclude    their totals, and the terms that those give
 *     apply       dx, for each part
 *
 * either in one task, or in a wave of units whose parts are the tasks. So the second pass finds in
 * cache whatever can be, and that includes dz if the activation is costly. The parts depend on the
 * shape alone, so the bits do too. */
#include "core/streaming.h"
#include "gemm/copy.h"
#include "norm/backward_cpu.h"

#include <string.h>

enum { KNOB_WAVE = DNORM_KNOB_STREAM + 1, KNOB_KEEPS };

enum {
    TILE_ELEMENTS = 2048,  /* of one image, with the channels first: a run for the prefetchers */
    PART_ELEMENTS = 32768, /* make a part's sums cheap to add up... */
    PART_PIXELS = 64,      /* ...however many channels there are */
    MOST_PARTS = 256,
    WAVE_BYTES = 4 << 20,  /* of x and dy: a modest share of a last-level cache */
    KEPT_BYTES = 6 << 20,  /* of dz, likewise */
    OVERLAPPED_UNITS = 32, /* of a task, whose first and last have no partner */
    VECTOR_CYCLES = 5,
    ROW_CYCLES = 30,
    GATHER_CYCLES = 8,
    CHANNEL_CYCLES = 10
};

/* The workspace begins with two arrays for each unit, its totals. A unit that is under way also has
 * a "bench": these arrays, and two for each part. Later units reuse it, so it stays in cache. A
 * wave's benches follow the totals, and a task's two are in its slot. After either comes dz. */
enum { MEAN, INV_STD, SCALE, GAIN, SHIFT, OFFSET, SLOPE, ARRAYS };
enum { TASK_BENCHES = 2 };

typedef struct layout {
    bool across;
    int64_t sets, images;        /* images: of one set */
    int64_t tiles, width, pitch; /* width: the channels of a tile; pitch: the floats of an array */
    int64_t stacks, slices, parts; /* a part is a slice of each image of a stack */
} layout;

static layout layout_of(const dnorm_problem *p) {
    const int64_t channels = p->view[CHANNELS].size, pixels = p->view[PIXELS].size;
    layout s = {has_channels_last(p), p->kind == OPS_KIND_BATCHNORM ? 1 : p->view[IMAGES].size};
    s.images = p->view[IMAGES].size / s.sets;
    s.width = s.across
                  ? channels
                  : min64(round_up(ceil_div(TILE_ELEMENTS, pixels), p->group_channels), channels);
    s.tiles = ceil_div(channels, s.width), s.pitch = round_up(s.width, MAX_LANES);
    int64_t parts =
        clamp64(s.images * pixels / max64(PART_ELEMENTS / s.width, PART_PIXELS), 1, MOST_PARTS);
    s.stacks = min64(parts, s.images), s.slices = parts / s.stacks, s.parts = s.stacks * s.slices;
    return s;
}

static int64_t total_floats(const layout *s) {
    return 2 * s->sets * s->tiles * s->pitch;
}

static int64_t bench_floats(const layout *s) {
    return (ARRAYS + 2 * s->parts) * s->pitch;
}

/* The rows of a unit's dz are pixels, or else channels of each image. */
static int64_t kept_row(const dnorm_problem *p, const layout *s) {
    return s->across ? s->pitch : round_up(p->view[PIXELS].size, MAX_LANES);
}

static int64_t kept_floats(const dnorm_problem *p, const layout *s) {
    return s->images * (s->across ? p->view[PIXELS].size : s->width) * kept_row(p, s);
}

typedef struct channels_run {
    const launch *launch;
    layout layout;
    int64_t first_unit; /* of the wave */
} channels_run;

typedef struct unit {
    const launch *launch;
    const dnorm_problem *problem;
    const layout *layout;
    int64_t set;
    range channels;
    float *bench;
    column_sums totals;
    float *kept; /* or null */
} unit;

static column_sums totals_of(const channels_run *r, int64_t number) {
    float *plain = (float *)r->launch->shared + 2 * number * r->layout.pitch;
    return (column_sums){plain, plain + r->layout.pitch};
}

static range channels_of(const channels_run *r, int64_t number) {
    const dnorm_problem *p = r->launch->problem;
    const int64_t first = number % r->layout.tiles * r->layout.width;
    return (range){first, min64(r->layout.width, p->view[CHANNELS].size - first)};
}

static unit unit_of(const channels_run *r, int64_t number, float *bench, float *kept) {
    return (unit){r->launch,
                  r->launch->problem,
                  &r->layout,
                  number / r->layout.tiles,
                  channels_of(r, number),
                  bench,
                  totals_of(r, number),
                  r->launch->config->knob[KNOB_KEEPS] ? kept : NULL};
}

static float *array_of(const unit *u, int64_t array) {
    return u->bench + array * u->layout->pitch;
}

static void load_array(const unit *u, int array, int tensor) {
    const dnorm_problem *p = u->problem;
    const int64_t step = p->view[CHANNELS].stride[tensor],
                  repeats = is_statistic(tensor) ? p->group_channels : 1;
    const int64_t count = u->channels.count / repeats;
    float *to = array_of(u, array);
    view from = {dnorm_data(u->launch, tensor), p->dtype[tensor], 0, step};
    if (!from.data)
        return;
    from = view_from(from,
                     u->set * p->view[IMAGES].stride[tensor] + u->channels.first / repeats * step);
    SIMD_PICK(copy_kernels, u->launch->machine)->copy(float_view(to, 0), from, 1, count);
    for (int64_t group = count - 1; repeats > 1 && group >= 0; group--)
        for (int64_t c = repeats - 1; c >= 0; c--)
            to[group * repeats + c] = to[group];
}

static void prepare(const unit *u) {
    const dnorm_problem *p = u->problem;
    float *inv_std = array_of(u, INV_STD), *scale = array_of(u, SCALE), *gain = array_of(u, GAIN);
    memset(u->bench, 0, ARRAYS * (size_t)u->layout->pitch * sizeof(float));
    for (int64_t c = 0; c < u->channels.count; c++)
        scale[c] = 1;
    load_array(u, MEAN, DNORM_MEAN);
    load_array(u, INV_STD, DNORM_INV_STD);
    load_array(u, SCALE, DNORM_SCALE);
    load_array(u, SHIFT, DNORM_SHIFT);
    for (int64_t c = 0; p->given_statistics && c < u->channels.count; c++)
        inv_std[c] = 1 / sqrtf(inv_std[c] + p->epsilon);
    for (int64_t c = 0; c < u->channels.count; c++)
        gain[c] = inv_std[c] * scale[c];
}

static channel_sheet sheet_of(const unit *u, int64_t image, range pixels) {
    const layout *s = u->layout;
    const int64_t place[] = {u->set + image, u->channels.first, pixels.first};
    channel_sheet of = {
        sheet_at(u->launch, place, s->across ? PIXELS : CHANNELS, s->across ? CHANNELS : PIXELS),
        {array_of(u, MEAN), array_of(u, GAIN), array_of(u, SHIFT), array_of(u, OFFSET),
         array_of(u, SLOPE), s->across, .kept_row = kept_row(u->problem, s)}};
    of.sheet.length = s->across ? u->channels.count : pixels.count;
    of.sheet.rows = s->across ? pixels.count : u->channels.count;
    if (u->kept)
        of.terms.kept = u->kept + image * (kept_floats(u->problem, s) / s->images) +
                        pixels.first * (s->across ? of.terms.kept_row : 1);
    return of;
}

/* Either unit may be null. */
static void pass_over_part(const unit *applied, const unit *measured, int64_t part) {
    const unit *u = measured ? measured : applied;
    const layout *s = u->layout;
    const column_sums sums = {array_of(u, ARRAYS + 2 * part), array_of(u, ARRAYS + 2 * part + 1)};
    range images = split_evenly(s->images, 1, s->stacks, part / s->slices);
    range pixels = split_evenly(u->problem->view[PIXELS].size, s->across ? 1 : 2 * MAX_LANES,
                                s->slices, part % s->slices);
    if (measured)
        memset(sums.plain, 0, 2 * (size_t)s->pitch * sizeof(float));
    for (int64_t image = images.first; pixels.count && image < images.first + images.count;
         image++) {
        channel_sheet new = sheet_of(u, image, pixels);
        channel_sheet old = applied && measured ? sheet_of(applied, image, pixels) : new;
        new.sheet.rows *= measured != NULL, old.sheet.rows *= applied != NULL;
        SIMD_PICK(dnorm_channel_kernels, u->launch->machine)->relay(&old, &new, sums);
    }
}

static void conclude(const unit *u) {
    const dnorm_problem *p = u->problem;
    const int64_t count = u->channels.count, parts = u->layout->parts;
    const float *inv_std = array_of(u, INV_STD), *scale = array_of(u, SCALE);
    float *plain = u->totals.plain, *weighted = u->totals.weighted;
    memset(plain, 0, 2 * (size_t)u->layout->pitch * sizeof(float));
    for (int64_t part = 0, both = 2 * u->layout->pitch; part < parts; part++) {
        const float *sums = array_of(u, ARRAYS + 2 * part);
        for (int64_t i = 0; i < both; i++)
            plain[i] += sums[i];
    }
    for (int64_t c = 0; c < count; c++)
        weighted[c] *= inv_std[c];
    const double share = 1 / (double)p->members;
    for (int64_t first = 0; first < count && needs_averages(p); first += p->group_channels) {
        double offset = 0, slope = 0, factor = inv_std[first] * share;
        for (int64_t c = first; c < first + p->group_channels; c++)
            offset += (double)plain[c] * scale[c], slope += (double)weighted[c] * scale[c];
        for (int64_t c = first; c < first + p->group_channels; c++) {
            array_of(u, OFFSET)[c] = (float)(offset * factor);
            array_of(u, SLOPE)[c] = (float)(slope * factor * inv_std[first]);
        }
    }
}

static bool measures(const dnorm_problem *p) {
    return needs_averages(p) || has_parameter_gradients(p);
}

static bool applies(const dnorm_problem *p) {
    return p->dtype[DNORM_DX] || p->dtype[DNORM_DRESIDUAL];
}

static int64_t bytes_of_unit(const dnorm_problem *p, const layout *s) {
    return 2 * s->width * s->images * p->view[PIXELS].size * dtypes[p->dtype[DNORM_X]].bytes;
}

/* Memory would rest while a unit is applied from L2, so the next is measured meanwhile if it fits.
 */
static bool overlaps_units(const dnorm_problem *p, const layout *s, const machine *m) {
    return !s->across && measures(p) && applies(p) && 2 * bytes_of_unit(p, s) <= m->l2_bytes;
}

/* Applying alone goes backwards, to begin with what measuring left in cache. */
static void run_units(const void *state, int64_t task, void *slot) {
    const channels_run *r = state;
    const int64_t parts = r->layout.parts, bench = bench_floats(&r->layout);
    const bool overlaps = overlaps_units(r->launch->problem, &r->layout, r->launch->machine);
    range units = items_of_task(r->launch, r->layout.sets * r->layout.tiles, task);
    unit before;
    for (int64_t i = 0; i < units.count; i++) {
        unit u = unit_of(r, units.first + i, (float *)slot + i % TASK_BENCHES * bench,
                         (float *)slot + TASK_BENCHES * bench);
        prepare(&u);
        for (int64_t part = 0; measures(u.problem) && part < parts; part++)
            pass_over_part(overlaps && i > 0 ? &before : NULL, &u, part);
        if (measures(u.problem))
            conclude(&u);
        if (overlaps && i + 1 < units.count)
            before = u;
        else if (applies(u.problem))
            for (int64_t part = parts - 1; part >= 0; part--)
                pass_over_part(&u, NULL, part);
    }
}

static unit unit_of_wave(const channels_run *r, int64_t place) {
    const layout *s = &r->layout;
    float *benches = (float *)r->launch->shared + total_floats(s);
    float *kept = benches + r->launch->config->knob[KNOB_WAVE] * bench_floats(s);
    return unit_of(r, r->first_unit + place, benches + place * bench_floats(s),
                   kept + (r->launch->config->knob[KNOB_KEEPS]
                               ? place * kept_floats(r->launch->problem, s)
                               : 0));
}

static void measure_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const channels_run *r = state;
    pass_over_part(NULL, (unit[]){unit_of_wave(r, task / r->layout.parts)}, task % r->layout.parts);
}

static void apply_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const channels_run *r = state;
    pass_over_part((unit[]){unit_of_wave(r, task / r->layout.parts)}, NULL, task % r->layout.parts);
}

static void run_wave(const channels_run *r, int64_t units) {
    const dnorm_problem *p = r->launch->problem;
    const int64_t tasks = units * r->layout.parts;
    for (int64_t i = 0; i < units; i++)
        prepare((unit[]){unit_of_wave(r, i)});
    if (measures(p))
        parallel_run(r->launch, tasks, measure_part, r);
    for (int64_t i = 0; measures(p) && i < units; i++)
        conclude((unit[]){unit_of_wave(r, i)});
    if (applies(p))
        parallel_run(r->launch, tasks, apply_part, r);
}

static ops_status run(const launch *l) {
    channels_run r = {l, layout_of(l->problem)};
    const layout *s = &r.layout;
    const int64_t wave = l->config->knob[KNOB_WAVE], units = s->sets * s->tiles;
    if (!wave)
        parallel_run(l, l->config->tasks, run_units, &r);
    for (; wave && r.first_unit < units; r.first_unit += wave)
        run_wave(&r, min64(wave, units - r.first_unit));
    for (int64_t tile = 0; has_parameter_gradients(l->problem) && tile < s->tiles; tile++)
        store_parameter_gradients(l, CHANNELS, channels_of(&r, tile), totals_of(&r, tile), s->sets,
                                  2 * s->tiles * s->pitch);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const dnorm_problem *p = r->problem;
    return is_row_norm(p->kind) || !p->has_view ? "it is for a batchnorm or groupnorm with evenly "
                                                  "spaced pixels and a whole dresidual"
                                                : NULL;
}

/* Offers a configuration as it is, and where that spares an activation's derivative, with dz kept
 * for so many units: in the slot, or after the workspace of a wave. */
static void offer_keeping(const request *r, offers *to, config c, const layout *s, int64_t units) {
    const double spared = 0.75;
    const dnorm_problem *p = r->problem;
    const int64_t bytes = units * kept_floats(p, s) * (int64_t)sizeof(float);
    offer_dnorm_stores(r, to, c);
    if (is_clamp(&p->act) || !measures(p) || !applies(p) || bytes > KEPT_BYTES)
        return;
    *(c.knob[KNOB_WAVE] ? &c.shared_bytes : &c.slot_bytes) += bytes;
    c.knob[KNOB_KEEPS] = 1, c.seconds *= spared;
    offer_dnorm_stores(r, to, c);
}

static void propose(const request *r, offers *to) {
    const dnorm_problem *p = r->problem;
    const layout s = layout_of(p);
    const int along = s.across ? CHANNELS : PIXELS;
    const int64_t units = s.sets * s.tiles, parts = s.parts;
    const int64_t elements = s.width * s.images * p->view[PIXELS].size;
    double element = (is_contiguous_along(p, along) ? (double)VECTOR_CYCLES / r->machine->lanes
                                                    : GATHER_CYCLES) +
                     ROW_CYCLES / (double)p->view[along].size;
    double cycles = element * (double)elements, alone = (double)(s.width * CHANNEL_CYCLES);
    const int64_t bench_bytes = bench_floats(&s) * (int64_t)sizeof(float);
    config c = {.shared_bytes = total_floats(&s) * (int64_t)sizeof(float),
                .slot_bytes = TASK_BENCHES * bench_bytes};
    const int64_t unit_bytes = bytes_of_unit(p, &s);
    const double uncached = 1.3; /* for units that overflow the cache together, but not alone */
    /* Where the workers' L2 caches hold a unit between them, that beats the last-level cache. */
    const int64_t in_l2 = r->machine->threads * r->machine->l2_bytes;
    spread(&c, r->machine, units, cycles + alone);
    if (overlaps_units(p, &s, r->machine))
        c.tasks = min64(c.tasks, round_up(ceil_div(units, OVERLAPPED_UNITS), r->machine->threads));
    const bool needs_all_l2 = unit_bytes > r->machine->l2_bytes && unit_bytes <= in_l2;
    c.seconds *= unit_bytes > WAVE_BYTES || needs_all_l2 ? uncached : 1;
    offer_keeping(r, to, c, &s, 1);
    if (parts == 1)
        return;
    const int64_t room = unit_bytes <= in_l2 ? min64(in_l2, WAVE_BYTES) : WAVE_BYTES;
    int64_t wave =
        clamp64(max64(room / unit_bytes, ceil_div(2 * r->machine->threads, parts)), 1, units);
    c.knob[KNOB_WAVE] = wave, c.slot_bytes = 0, c.shared_bytes += wave * bench_bytes;
    schedule(&c, r->machine, wave * parts, cycles / 2 / (double)parts);
    c.seconds = 2 * c.seconds * (double)units / (double)wave + alone * (double)units / CPU_HERTZ;
    offer_keeping(r, to, c, &s, wave);
}

const solver dnorm_channels = {"norm_backward.channels", refuse, propose, run};
