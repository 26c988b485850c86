/* Pooling on the CPU. Each solver is one kernel, and cuts y into tiles that suit it. */
#include "core/streaming.h"
#include "pool/kernels.h"

/* The parts that each of these axes is cut into, and the kind of stores. */
enum { KNOB_CHANNELS, KNOB_ROWS, KNOB_COLUMNS, KNOB_STREAM };

enum {
    FOLD_CYCLES = 15, /* to find a window, and to start and end a fold's loops */
    GATHER_CYCLES = 2 /* for one element */
};

typedef struct pool_run {
    const launch *launch;
    pool_kernel kernel;
} pool_run;

static int64_t count_tiles(const pool_problem *p, const int64_t *knob) {
    return p->batch * p->axis[DEPTH].out * knob[KNOB_CHANNELS] * knob[KNOB_ROWS] *
           knob[KNOB_COLUMNS];
}

/* Planes may be cut anywhere, but neighbouring channels share cache lines and vectors. */
static int64_t channel_unit(const pool_problem *p) {
    return p->x.channel == 1 || p->indices.channel ? CACHE_LINE / dtypes[p->dtype].bytes : 1;
}

static void run_task(const void *state, int64_t task, void *slot) {
    const pool_run *r = state;
    const launch *l = r->launch;
    const pool_problem *p = l->problem;
    const int64_t *knob = l->config->knob;
    range tiles = items_of_task(l, count_tiles(p, knob), task);
    for (int64_t i = 0; i < tiles.count; i++) {
        int64_t number = tiles.first + i;
        pool_tile t = {.problem = p, .scratch = slot, .stream = knob[KNOB_STREAM]};
        t.columns = split_evenly(p->axis[WIDTH].out, 1, knob[KNOB_COLUMNS],
                                 take_digit(&number, knob[KNOB_COLUMNS]));
        t.rows = split_evenly(p->axis[HEIGHT].out, 1, knob[KNOB_ROWS],
                              take_digit(&number, knob[KNOB_ROWS]));
        t.depth = take_digit(&number, p->axis[DEPTH].out);
        t.channels = split_evenly(p->channels, channel_unit(p), knob[KNOB_CHANNELS],
                                  take_digit(&number, knob[KNOB_CHANNELS]));
        t.image = number;
        t.element_bytes = dtypes[p->dtype].bytes, t.zero_point = l->data[POOL_ZERO_POINT];
        t.x = (const char *)l->data[POOL_X] + t.image * p->x.image * t.element_bytes;
        t.y = (char *)l->data[POOL_Y] + t.image * p->y.image * t.element_bytes;
        if (p->index_dtype)
            t.indices = (char *)l->data[POOL_INDICES] +
                        t.image * p->indices.image * dtypes[p->index_dtype].bytes;
        r->kernel(&t);
    }
}

/* What a kernel costs, and how it may be cut. */
typedef struct tiling {
    double cycles_per_pixel; /* of y, with all its channels */
    int64_t most_columns;    /* of a tile, as scratch allows; 0 for a kernel without scratch */
    bool whole_pixels, can_stream;
} tiling;

static int64_t cut(int64_t *wanted, int64_t size, int64_t least) {
    int64_t parts = max64(min64(*wanted, size), least);
    *wanted = ceil_div(*wanted, parts);
    return parts;
}

/* Cuts the outermost axes first, until there are enough tiles for the tasks. */
static void offer_tiles(const request *r, offers *to, tiling how) {
    const pool_problem *p = r->problem;
    int64_t width = p->axis[WIDTH].out, height = p->axis[HEIGHT].out,
            slices = p->batch * p->axis[DEPTH].out;
    int64_t blocks = how.whole_pixels ? 1 : ceil_div(p->channels, channel_unit(p));
    double cycles = how.cycles_per_pixel * (double)(slices * height * width);
    config c = {.slot_bytes = how.most_columns ? POOL_SCRATCH * sizeof(float) : 0};
    spread(&c, r->machine, slices * height * width * blocks, how.cycles_per_pixel / (double)blocks);
    int64_t wanted = ceil_div(c.tasks, slices);
    bool planar = p->x.channel != 1;
    if (planar)
        c.knob[KNOB_CHANNELS] = cut(&wanted, blocks, 1);
    /* More rows than tasks, so that unequal tiles even out. */
    wanted = wanted > 1 && height < 4 * wanted ? max64(height, wanted) : wanted;
    c.knob[KNOB_ROWS] = cut(&wanted, height, 1);
    c.knob[KNOB_COLUMNS] =
        cut(&wanted, width, how.most_columns ? ceil_div(width, how.most_columns) : 1);
    if (!planar)
        c.knob[KNOB_CHANNELS] = cut(&wanted, blocks, 1);
    int64_t tiles = count_tiles(p, c.knob);
    spread(&c, r->machine, tiles, cycles / (double)tiles);
    /* It is mostly x that pushes y out of the caches. */
    int64_t inputs = input_pixels(p) * p->batch * p->channels;
    if (how.can_stream)
        offer_both_stores(to, c, KNOB_STREAM,
                          (inputs + slices * height * width * p->channels) *
                              dtypes[p->dtype].bytes / 8);
    else
        offer(to, &c);
}

static double band_rows(const pool_problem *p) {
    return (double)(p->axis[DEPTH].taps * p->axis[HEIGHT].taps);
}

static double channel_vectors(const request *r) {
    return (double)ceil_div(((const pool_problem *)r->problem)->channels, r->machine->lanes);
}

/* The sliding windows whose input_span() is at most `room`. */
static int64_t windows_within(const pool_axis *a, int64_t room) {
    return a->adaptive || a->taps > SUMMED_TAPS ? 0
                                                : floor_div(room - input_span(a, 1), a->stride) + 1;
}

static const char *refuse_general(const request *r) {
    return is_float(((const pool_problem *)r->problem)->dtype) ? NULL : "it is for float types";
}

/* What the kernels that fold have in common. */
static const char *refuse_folds(const request *r) {
    return ((const pool_problem *)r->problem)->index_dtype ? "it gives no indices"
                                                           : refuse_general(r);
}

static const char *refuse_channels(const request *r) {
    const pool_problem *p = r->problem;
    return p->x.channel == 1 && p->y.channel == 1 ? refuse_folds(r)
                                                  : "the channels must be contiguous";
}

static void propose_channels(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    double row = channel_vectors(r) * (double)p->axis[WIDTH].taps + 1;
    const double reloading = 1.2; /* overlapping windows read their rows again, often from L2 */
    if (p->axis[HEIGHT].taps > p->axis[HEIGHT].stride)
        row *= reloading;
    offer_tiles(r, to, (tiling){.cycles_per_pixel = band_rows(p) * row, .can_stream = true});
}

static const char *refuse_separable(const request *r) {
    const pool_problem *p = r->problem;
    if (p->x.axis[WIDTH] != p->channels)
        return "a row of pixels must be dense";
    if (windows_within(&p->axis[WIDTH], POOL_SCRATCH / p->channels) < 1)
        return "windows must slide, and fit the first-level cache";
    return refuse_channels(r);
}

static void propose_separable(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    const pool_axis *a = &p->axis[WIDTH];
    int64_t columns = min64(windows_within(a, POOL_SCRATCH / p->channels), a->out);
    double steps =
        band_rows(p) * (double)input_span(a, columns) / (double)columns + (double)a->taps;
    offer_tiles(r, to, (tiling){channel_vectors(r) * steps + 2, columns, true});
}

static int64_t row_tile_columns(const pool_problem *p) {
    return windows_within(&p->axis[WIDTH], POOL_SCRATCH / 2 - ROW_SLACK);
}

static const char *refuse_rows(const request *r) {
    const pool_problem *p = r->problem;
    if (p->x.axis[WIDTH] != 1 || (p->y.axis[WIDTH] != 1 && p->axis[WIDTH].out > 1))
        return "the rows must be contiguous";
    return row_tile_columns(p) < 1 ? "windows must slide, and fit the first-level cache"
                                   : refuse_folds(r);
}

static void propose_rows(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    const pool_axis *a = &p->axis[WIDTH];
    double vectors = (double)ceil_div(input_span(a, a->out), r->machine->lanes);
    double line = vectors * (band_rows(p) + (double)a->taps + 1) + FOLD_CYCLES;
    offer_tiles(r, to,
                (tiling){line * (double)p->channels / (double)a->out, row_tile_columns(p), false});
}

static const char *refuse_planes(const request *r) {
    const pool_problem *p = r->problem;
    return pools_whole_planes(p, &p->x) ? refuse_folds(r)
                                        : "each window must be a whole contiguous plane";
}

static void propose_planes(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    double plane = band_rows(p) * (double)p->axis[WIDTH].taps / r->machine->lanes + FOLD_CYCLES;
    offer_tiles(r, to, (tiling){.cycles_per_pixel = plane * (double)p->channels});
}

static void propose_general(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    double tap = GATHER_CYCLES * (p->x.channel == 1 ? 3 : r->machine->lanes);
    double vector = band_rows(p) * (double)p->axis[WIDTH].taps * tap + 3 * FOLD_CYCLES;
    offer_tiles(r, to, (tiling){.cycles_per_pixel = channel_vectors(r) * vector});
}

static const char *refuse_bytes(const request *r) {
    return is_byte_type(((const pool_problem *)r->problem)->dtype) ? NULL : "it is for u8 and s8";
}

static void propose_bytes(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    double vector = band_rows(p) * (double)p->axis[WIDTH].taps + FOLD_CYCLES;
    double vectors = p->index_dtype      ? (double)p->channels
                     : p->x.channel == 1 ? (double)ceil_div(p->channels, 4 * r->machine->lanes)
                                         : channel_vectors(r);
    offer_tiles(r, to, (tiling){.cycles_per_pixel = vectors * vector});
}

#define POOL_SOLVER(table, kernel, refuse)                                                         \
    static ops_status run_##kernel(const launch *l) {                                              \
        pool_run r = {l, SIMD_PICK(table, l->machine)->kernel};                                    \
        parallel_run(l, l->config->tasks, run_task, &r);                                           \
        return OPS_OK;                                                                             \
    }                                                                                              \
    static const solver kernel = {"pool." #kernel, refuse, propose_##kernel, run_##kernel}

POOL_SOLVER(pool_kernels, planes, refuse_planes);
POOL_SOLVER(pool_kernels, rows, refuse_rows);
POOL_SOLVER(pool_kernels, separable, refuse_separable);
POOL_SOLVER(pool_kernels, channels, refuse_channels);
POOL_SOLVER(byte_pool_kernels, bytes, refuse_bytes);
POOL_SOLVER(general_pool_kernels, general, refuse_general);

const solver_list pool_cpu_solvers = {
    check_pool_types,
    (const solver *const[]){&planes, &rows, &separable, &channels, &bytes, &general, NULL}};
