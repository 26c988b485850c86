/* The CPU's solvers of pooling's gradient: how they cut tiles, and what those cost. */
#include "core/float_types.h"
#include "core/streaming.h"
#include "pool/backward_tiles.h"
#include "pool/global.h"
#include "pool/halving.h"

enum {
    EXTENTS = 4,            /* of a tile, in windows: those at its edges are searched twice */
    TILE_PIXELS = 1024,     /* along an axis, which bounds its tables */
    TILE_CHANNELS = 1024,   /* likewise */
    RING_BYTES = 48 << 10,  /* leaves the slot on the stack */
    PLANE_BYTES = 24 << 10, /* likewise, beside the tables */
    ROW_CYCLES = 40,
    GATHER_CYCLES = 2
};

static int64_t most_parts(const pool_problem *p, const int64_t *knob, int axis) {
    const pool_axis *a = &p->axis[axis];
    if (knob[KNOB_METHOD] == BY_PLANES && axis == WIDTH)
        return 1;
    int64_t least = p->mode == OPS_POOL_MAX ? EXTENTS * extent_of(a) : 1;
    return max64(a->in / max64(least, axis_unit(knob, axis)), 1);
}

/* Cuts what a slot needs cut, and then the outermost axes until there are enough tiles. */
static void cut_tiles(const pool_problem *p, int64_t tasks, int64_t *knob) {
    const int64_t blocks = ceil_div(p->channels, channel_unit(knob));
    knob[KNOB_CHANNELS] = along_rows(knob) ? 1 : ceil_div(p->channels, TILE_CHANNELS);
    for (int axis = 0; axis < AXES; axis++)
        knob[axis] = min64(ceil_div(p->axis[axis].in, TILE_PIXELS), most_parts(p, knob, axis));
    for (int axis = DEPTH; axis < AXES; axis += WIDTH - DEPTH)
        while (dpool_slot_bytes(p, knob) > RING_BYTES && knob[axis] < most_parts(p, knob, axis))
            knob[axis] = min64(2 * knob[axis], most_parts(p, knob, axis));
    static const int orders[2][4] = {{DEPTH, HEIGHT, WIDTH, KNOB_CHANNELS},
                                     {KNOB_CHANNELS, DEPTH, HEIGHT, WIDTH}};
    for (int i = 0; i < 4; i++) {
        int which = orders[along_rows(knob)][i];
        knob[which] = min64(knob[which] * ceil_div(tasks, count_tiles(p, knob)),
                            which == KNOB_CHANNELS ? blocks : most_parts(p, knob, which));
    }
}

/* The time of a row of dx is that of its vectors, each of which meets some taps of some windows. */
static void offer_tiles(const request *r, offers *to, int method, double tap_cycles) {
    const pool_backward_problem b = with_joined_rows(r->problem);
    const pool_problem *p = &b.pool;
    const int64_t lanes = r->machine->lanes, width = p->axis[WIDTH].in;
    const int64_t rows = p->batch * p->axis[DEPTH].in * p->axis[HEIGHT].in;
    double taps = p->mode == OPS_POOL_MAX ? 3 : 1;
    for (int axis = 0; axis < AXES; axis++)
        taps *= (double)(p->axis[axis].taps * p->axis[axis].out) / (double)p->axis[axis].in;
    double vector = (taps + 2) * tap_cycles;
    double setup = method == BY_PLANES ? ROW_CYCLES / 2
                   : method == BY_ROWS ? 2 * ROW_CYCLES
                                       : ROW_CYCLES;
    double row = method == BY_CHANNELS
                     ? (double)(width * ceil_div(p->channels, lanes)) * vector + setup
                     : (double)p->channels * ((double)ceil_div(width, lanes) * vector + setup);
    config c = {.knob[KNOB_METHOD] = method};
    spread(&c, r->machine, rows * p->channels, row / (double)p->channels);
    cut_tiles(p, c.tasks, c.knob);
    int64_t tiles = count_tiles(p, c.knob);
    spread(&c, r->machine, tiles, row * (double)rows / (double)tiles);
    c.slot_bytes = dpool_slot_bytes(p, c.knob);
    offer_both_stores(to, c, KNOB_STREAM,
                      rows * width * p->channels * dtypes[p->dtype].bytes /
                          (p->mode == OPS_POOL_MAX ? 2 : 4));
}

static const char *refuse_channels(const request *r) {
    const pool_problem *p = r->problem;
    int64_t reach = 0;
    for (int axis = 0; axis < AXES; axis++)
        reach += (extent_of(&p->axis[axis]) - 1) * p->numbering.axis[axis];
    return p->mode == OPS_POOL_MAX && reach >= UINT32_MAX
               ? "a window must span fewer than 2^32 positions of its plane"
               : NULL;
}

static void propose_channels(const request *r, offers *to) {
    const pool_backward_problem *b = r->problem;
    offer_tiles(r, to, BY_CHANNELS,
                b->dx.channel == 1 && b->pool.channels >= r->machine->lanes
                    ? 1
                    : GATHER_CYCLES * r->machine->lanes);
}

static const char *refuse_rows(const request *r) {
    const pool_backward_problem *b = r->problem;
    const pool_problem *p = &b->pool;
    const pool_axis *a = &p->axis[WIDTH];
    if (b->dx.axis[WIDTH] != 1 || p->x.axis[WIDTH] != 1)
        return "the rows must be contiguous";
    if (a->dilation > 1 ||
        (a->adaptive && (a->out > a->in || (p->mode == OPS_POOL_MAX && !p->index_dtype))))
        return "windows must be dense, and slide unless nothing is searched";
    if (a->taps > TILE_PIXELS || a->stride > TILE_PIXELS)
        return "windows must fit the first-level cache";
    return refuse_channels(r);
}

static double row_tap_cycles(const request *r) {
    const pool_problem *p = r->problem;
    bool gathers = p->mode == OPS_POOL_MAX && !p->index_dtype && p->axis[WIDTH].stride > 2;
    return gathers ? GATHER_CYCLES * r->machine->lanes : 2;
}

static void propose_rows(const request *r, offers *to) {
    offer_tiles(r, to, BY_ROWS, row_tap_cycles(r));
}

static const char *refuse_planes(const request *r) {
    const pool_backward_problem b = with_joined_rows(r->problem);
    const pool_problem *p = &b.pool;
    const char *reason = refuse_rows(r);
    if (reason)
        return reason;
    if (p->axis[DEPTH].in > 1 || p->axis[DEPTH].out > 1 || p->axis[DEPTH].taps > 1 ||
        p->axis[HEIGHT].dilation > 1)
        return "the planes must be flat, and their windows dense";
    if (p->index_dtype && p->numbering.axis[WIDTH] != 1)
        return "indices must count along the rows";
    return p->axis[WIDTH].in > TILE_PIXELS ||
                   plane_room_of(p).floats * (int64_t)sizeof(float) > PLANE_BYTES
               ? "a window's rows must fit the first-level cache"
               : NULL;
}

static void propose_planes(const request *r, offers *to) {
    offer_tiles(r, to, BY_PLANES, row_tap_cycles(r));
}

static const solver planes = {"pool_backward.planes", refuse_planes, propose_planes,
                              run_dpool_tiles};
static const solver rows = {"pool_backward.rows", refuse_rows, propose_rows, run_dpool_tiles};
static const solver channels = {"pool_backward.channels", refuse_channels, propose_channels,
                                run_dpool_tiles};

const solver_list pool_backward_cpu_solvers = {
    check_one_float_type,
    (const solver *const[]){&dpool_global, &dpool_halving, &planes, &rows, &channels, NULL}};
