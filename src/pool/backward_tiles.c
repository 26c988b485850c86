/* The tiles' tables and rings, and the loops around the kernels. */
#include "pool/backward_tiles.h"

#include "core/streaming.h"
#include "core/view.h"
#include "simd/fence.h"

static bool is_whole(const pool_axis *a) {
    return a->out == 1 && a->taps == a->in && a->dilation == 1 && !a->pad_before && !a->pad_after;
}

pool_backward_problem with_joined_rows(const pool_backward_problem *given) {
    pool_backward_problem b = *given;
    pool_problem *p = &b.pool;
    pool_axis *width = &p->axis[WIDTH];
    for (int axis = HEIGHT; axis >= DEPTH && is_whole(width) && is_whole(&p->axis[axis]); axis--) {
        int64_t both = width->in * p->axis[axis].in;
        if (b.dx.axis[axis] != b.dx.axis[WIDTH] * width->in ||
            p->x.axis[axis] != p->x.axis[WIDTH] * width->in ||
            p->numbering.axis[axis] != p->numbering.axis[WIDTH] * width->in || both > MAX_POOL_AXIS)
            break;
        width->in = width->taps = width->stride = both;
        p->axis[axis].in = p->axis[axis].taps = 1;
    }
    return b;
}

/* The sizes of a slot's parts. */
typedef struct room {
    int64_t pixels[AXES], windows[AXES];
    int64_t ring; /* rows of windows at one depth: a power of two */
    int64_t pitch, entry_floats, scratch_floats, entries, bytes;
} room;

static int64_t table_bytes(int64_t count) {
    return slot_part((count + 2 * MAX_LANES) * (int64_t)sizeof(float));
}

static room room_for(const pool_problem *p, const int64_t *knob) {
    room r = {.ring = 1};
    for (int axis = 0; axis < AXES; axis++) {
        r.pixels[axis] = split_evenly(p->axis[axis].in, axis_unit(knob, axis), knob[axis], 0).count;
        r.windows[axis] = windows_meeting(&p->axis[axis], r.pixels[axis]);
        r.bytes += 2 * table_bytes(r.pixels[axis]) + 3 * table_bytes(r.windows[axis]);
    }
    while (r.ring < windows_meeting(&p->axis[HEIGHT], 1))
        r.ring *= 2;
    r.entries = r.ring * r.windows[DEPTH];
    bool is_max = p->mode == OPS_POOL_MAX;
    if (knob[KNOB_METHOD] == BY_PLANES) {
        r.entries = 0, r.scratch_floats = plane_room_of(p).floats;
    } else if (knob[KNOB_METHOD] == BY_ROWS) {
        r.pitch = round_up(r.pixels[WIDTH], MAX_LANES);
        r.entry_floats = r.pitch * (is_max ? 2 * windows_meeting(&p->axis[WIDTH], 1) : 1);
        r.scratch_floats = row_scratch_floats(&p->axis[WIDTH], r.windows[WIDTH]);
    } else if (is_max) {
        r.pitch =
            round_up(split_evenly(p->channels, MAX_LANES, knob[KNOB_CHANNELS], 0).count, MAX_LANES);
        r.entry_floats = r.pitch * r.windows[WIDTH];
    }
    r.bytes += table_bytes(r.entries * r.entry_floats) + table_bytes(r.scratch_floats) +
               slot_part(r.entries * (int64_t)sizeof(window_row)) +
               slot_part(r.entries * (int64_t)sizeof(void *));
    return r;
}

int64_t dpool_slot_bytes(const pool_problem *p, const int64_t *knob) {
    return room_for(p, knob).bytes;
}

typedef struct dpool_run {
    const launch *launch;
    pool_backward_problem problem;
    const gather_method *method;
    const plane_kernels *planes;
    room room;
} dpool_run;

/* A worker's tile, and the parts of its slot that are not the kernels'. */
typedef struct worker {
    const dpool_run *run;
    dpool_tile tile;
    float *ring;
    window_row *rows; /* one for each entry of the ring */
    const window_row **over;
} worker;

static void lay_out_slot(worker *w, char *slot) {
    const room *r = &w->run->room;
    for (int axis = 0; axis < AXES; axis++) {
        tile_axis *a = &w->tile.axis[axis];
        a->first = take_from_slot(&slot, table_bytes(r->pixels[axis]));
        a->count = take_from_slot(&slot, table_bytes(r->pixels[axis]));
        a->start = take_from_slot(&slot, table_bytes(r->windows[axis]));
        a->taps = take_from_slot(&slot, table_bytes(r->windows[axis]));
        a->share = take_from_slot(&slot, table_bytes(r->windows[axis]));
    }
    w->ring = take_from_slot(&slot, table_bytes(r->entries * r->entry_floats));
    w->tile.scratch = take_from_slot(&slot, table_bytes(r->scratch_floats));
    w->rows = take_from_slot(&slot, r->entries * (int64_t)sizeof(window_row));
    w->over = (const window_row **)slot;
}

static int32_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : (int32_t)a;
}

/* Pixels that no window holds get a count of 0, and a first window that keeps the order. Each table
 * is followed by a vector of zeros. */
static void fill_tables(const pool_problem *p, const pool_axis *a, range pixels, tile_axis *t) {
    range last = windows_over(a, pixels.first + pixels.count - 1);
    t->pixels = pixels, t->windows.first = min64(windows_over(a, pixels.first).first, a->out);
    t->windows.count = min64(last.first + last.count, a->out) - t->windows.first;
    t->skip = (int32_t)a->dilation / common_divisor(a->stride, a->dilation), t->most = 0;
    for (int64_t i = 0; i < pixels.count + MAX_LANES; i++)
        t->first[i] = t->count[i] = 0;
    for (int64_t i = 0; i < t->windows.count; i++) {
        pool_window w = window_of(a, t->windows.first + i);
        t->start[i] = (int32_t)w.first, t->taps[i] = (int32_t)w.count,
        t->share[i] = 1 / counted(p, w);
        int64_t at = w.first - pixels.first,
                end = min64(at + (w.count - 1) * a->dilation + 1, pixels.count);
        for (at += at < 0 ? round_up(-at, a->dilation) : 0; at < end; at += a->dilation)
            if (t->count[at]++ == 0)
                t->first[at] = (int32_t)i;
    }
    for (int64_t i = t->windows.count; i < t->windows.count + MAX_LANES; i++)
        t->start[i] = t->taps[i] = 0, t->share[i] = 0;
    for (int64_t i = 0; i < pixels.count; i++) {
        t->most = (int32_t)max64(t->most, t->count[i]);
        t->first[i] = t->count[i] || i == 0 ? t->first[i] : t->first[i - 1];
    }
}

static int64_t ring_place(const worker *w, int32_t depth, int32_t row) {
    return depth * w->run->room.ring + (row & (w->run->room.ring - 1));
}

static void prepare_row(const worker *w, int32_t depth, int32_t row) {
    const pool_problem *p = &w->tile.problem->pool;
    const tile_axis *a = w->tile.axis;
    const int64_t place = ring_place(w, depth, row), floats = w->run->room.entry_floats;
    int64_t offset = (a[DEPTH].windows.first + depth) * p->y.axis[DEPTH] +
                     (a[HEIGHT].windows.first + row) * p->y.axis[HEIGHT] +
                     a[WIDTH].windows.first * p->y.axis[WIDTH];
    window_row *own = &w->rows[place];
    own->depth = depth, own->row = row, own->entry = w->ring + place * floats;
    own->dy = (char *)w->tile.data[DPOOL_DY] + offset * dtypes[p->dtype].bytes;
    own->share = p->divisor ? 1 / (float)p->divisor : a[DEPTH].share[depth] * a[HEIGHT].share[row];
    if (floats)
        w->run->method->prepare(&w->tile, own);
}

static void gather_row(const worker *w, int64_t d, int64_t h) {
    const pool_backward_problem *b = w->tile.problem;
    const tile_axis *deep = &w->tile.axis[DEPTH], *down = &w->tile.axis[HEIGHT];
    const int64_t *step = b->dx.axis, *number = b->pool.numbering.axis;
    const int64_t layer = deep->pixels.first + d, row = down->pixels.first + h,
                  column = w->tile.axis[WIDTH].pixels.first;
    int64_t count = 0, offset = layer * step[DEPTH] + row * step[HEIGHT] + column * step[WIDTH];
    for (int32_t i = 0; i < deep->count[d]; i++)
        for (int32_t j = 0; j < down->count[h]; j++)
            w->over[count++] = &w->rows[ring_place(w, deep->first[d] + i * deep->skip,
                                                   down->first[h] + j * down->skip)];
    w->run->method->gather(
        &w->tile, (char *)w->tile.data[DPOOL_DX] + offset * dtypes[b->pool.dtype].bytes,
        (uint32_t)(layer * number[DEPTH] + row * number[HEIGHT] + column * number[WIDTH]), w->over,
        count);
}

/* Share `turn` of a row of windows that is dense in this operand. */
static errand errand_for(const worker *w, int operand, int32_t row, int64_t turn) {
    const pool_problem *p = &w->tile.problem->pool;
    const tile_axis *a = w->tile.axis;
    const int64_t *step = operand == DPOOL_DY ? p->y.axis : p->indices.axis;
    const int64_t bytes = dtypes[operand == DPOOL_DY ? p->dtype : p->index_dtype].bytes;
    const int64_t turns = max64(p->axis[HEIGHT].stride, 1),
                  share = a[WIDTH].windows.count * step[WIDTH] / turns;
    if (step[WIDTH] != w->tile.channels || row >= a[HEIGHT].windows.count || turn >= turns ||
        a[DEPTH].windows.count == 0)
        return (errand){0};
    const int64_t offset = a[DEPTH].windows.first * step[DEPTH] +
                           (a[HEIGHT].windows.first + row) * step[HEIGHT] +
                           a[WIDTH].windows.first * step[WIDTH] + turn * share;
    return (errand){(char *)w->tile.data[operand] + offset * bytes,
                    share * bytes / a[WIDTH].pixels.count};
}

/* Each row of windows is prepared just before its first use, so reading and writing alternate. */
static void run_tile(worker *w) {
    const tile_axis *deep = &w->tile.axis[DEPTH], *down = &w->tile.axis[HEIGHT];
    const bool has_errands =
        w->tile.problem->pool.index_dtype && !along_rows(w->run->launch->config->knob);
    int32_t prepared = 0;
    for (int64_t h = 0, turn = 0; h < down->pixels.count; h++, turn++) {
        int32_t needed =
            down->count[h] ? down->first[h] + (down->count[h] - 1) * down->skip + 1 : 0;
        for (; prepared < needed; prepared++, turn = 0)
            for (int32_t d = 0; d < deep->windows.count; d++)
                prepare_row(w, d, prepared);
        for (int i = 0; has_errands && i < 2; i++)
            w->tile.errands[i] = errand_for(w, i ? DPOOL_INDICES : DPOOL_DY, prepared, turn);
        for (int64_t d = 0; d < deep->pixels.count; d++)
            gather_row(w, d, h);
    }
}

static void aim(worker *w, int64_t image, int64_t channel) {
    const pool_backward_problem *b = w->tile.problem;
    const pool_problem *p = &b->pool;
    const image_strides *strides[] = {
        [DPOOL_DY] = &p->y, [DPOOL_X] = &p->x, [DPOOL_INDICES] = &p->indices, [DPOOL_DX] = &b->dx};
    for (int t = 0; t < DPOOL_OPERANDS; t++) {
        view all = {w->run->launch->data[t], t == DPOOL_INDICES ? p->index_dtype : p->dtype,
                    strides[t]->image, strides[t]->channel};
        w->tile.data[t] = view_at(all, image, channel).data;
    }
    w->tile.number = image * p->numbering.image + channel * p->numbering.channel;
}

static void run_task(const void *state, int64_t task, void *slot) {
    const dpool_run *r = state;
    const pool_problem *p = &r->problem.pool;
    const int64_t *knob = r->launch->config->knob;
    worker w = {r,
                {&r->problem, .pitch = r->room.pitch,
                 .stream = knob[KNOB_STREAM] && !r->problem.accumulate}};
    lay_out_slot(&w, slot);
    const bool by_planes = knob[KNOB_METHOD] == BY_PLANES;
    if (by_planes)
        r->planes->start(&w.tile);
    range tiles = items_of_task(r->launch, count_tiles(p, knob), task);
    for (int64_t i = 0; i < tiles.count; i++) {
        int64_t number = tiles.first + i;
        for (int axis = WIDTH; axis >= DEPTH; axis--) {
            range pixels = split_evenly(p->axis[axis].in, axis_unit(knob, axis), knob[axis],
                                        take_digit(&number, knob[axis]));
            if (i == 0 || knob[axis] > 1)
                fill_tables(p, &p->axis[axis], pixels, &w.tile.axis[axis]);
        }
        range channels = split_evenly(p->channels, channel_unit(knob), knob[KNOB_CHANNELS],
                                      take_digit(&number, knob[KNOB_CHANNELS]));
        w.tile.channels = along_rows(knob) ? 1 : channels.count;
        for (int64_t c = 0; c < channels.count; c += w.tile.channels) {
            aim(&w, number, channels.first + c);
            if (by_planes)
                (p->mode == OPS_POOL_MAX ? r->planes->maximum : r->planes->average)(&w.tile);
            else
                run_tile(&w);
        }
    }
    if (w.tile.stream)
        finish_streaming(r->launch->machine);
}

ops_status run_dpool_tiles(const launch *l) {
    const int64_t *knob = l->config->knob;
    dpool_run r = {l, with_joined_rows(l->problem),
                   along_rows(knob) ? SIMD_PICK(gather_rows, l->machine)
                                    : SIMD_PICK(gather_channels, l->machine),
                   SIMD_PICK(plane_kernels, l->machine)};
    r.room = room_for(&r.problem.pool, knob);
    parallel_run(l, l->config->tasks, run_task, &r);
    return OPS_OK;
}
