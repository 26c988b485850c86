/* The cost model of int8 products: which partitions to offer, and how long each would take. */
#include "core/parallel.h"
#include "int8/product.h"
#include "int8/split.h"

#include <math.h>

/* Cycles for each byte that comes from beyond L2, where a prefetcher hides most of the wait. */
#define STREAMED 0.06
/* The fewest cycles for each byte from L3. A kernel that is slower than this hardly waits. */
#define FROM_L3 0.15
/* For each byte of a row that is read in place. */
#define FROM_L2 0.03
/* For each pass over a byte of weights, at the full sharing_loss(). */
#define SHARED 0.035
/* For each vector of sums and term, where the weights are read in place: by columns, or else. */
#define BY_COLUMNS_CYCLES 0.5
#define BY_ROWS_CYCLES 0.8

enum {
    LONGEST_PART = 64 * STRIP_ROWS, /* rows; their lists take 18 KiB */
    WIDEST_PART = 1024,             /* columns; a strip's sums take most of L1 */
    MOST_TASKS_PER_THREAD = 16,     /* more are offered only where they must be */
    MAX_SLOT_BYTES = 4 << 20,
    TASK_CYCLES = 1100,
    SHARING_CYCLES = 2000, /* for a task that may move to another worker, and its data with it */
    COLUMN_CYCLES = 3,     /* for its part of the ending */
    STRIP_CYCLES = 80,
    TILE_CYCLES = 25,
    RUN_CYCLES = 10,
    PIECE_CYCLES = 20,
    MOST_ROWS_IN_PLACE = 8,
    SHARED_ROW_CYCLES = 250,
};

static double row_cycles(const machine *m, const int8_shape *s, bool in_place, int64_t cols) {
    double far = (double)s->m * (double)s->k / s->x_reuse > (double)m->l2_bytes / 2 ? STREAMED : 0;
    double staging = s->x_step == 1 && s->k >= QUAD * s->runs ? 0.08 : 1.2;
    /* Where threads share a row of y, each one's prefetcher takes lines from the other. */
    double bytes = (double)(cols * dtypes[s->epilogue->dtype[PRODUCT_Y]].bytes);
    double shared = cols < s->n && m->threads > 1
                        ? fmin(bytes / 2, SHARED_ROW_CYCLES) *
                              fmin((double)(m->threads * cols) / (double)s->n, 1)
                        : 0;
    double input = in_place ? (double)s->taps + (double)s->k * FROM_L2 / s->x_reuse
                            : (double)s->k * staging + (double)s->runs * RUN_CYCLES;
    if (s->is_depthwise && s->x_step != 1) /* every tap gathers its bytes */
        input += 2 * (double)(s->taps * cols);
    return shared + input + (double)s->k * 2 * far / s->x_reuse +
           ending_cycles(m, s->epilogue, s->contiguous_y, cols);
}

static double weight_cycles(const machine *m, const int8_shape *s, const int64_t *knob,
                            double strips, int64_t cols) {
    double bytes = (double)s->k * (double)cols, packing_cycles = s->w_is_dense ? 0.35 : 1.5;
    /* The input and y pass through L2 too. */
    double missed = fmin(fmax(bytes / (double)m->l2_bytes * 2 - 0.7, 0), 1);
    double in_l2 = STRIP_ROWS * SIMD_PICK(dot_kernels, m)->cycles / (QUAD * m->lanes);
    double again = bytes * missed * fmax(FROM_L3 - in_l2, STREAMED / 2),
           cycles = (strips - 1) * again;
    switch ((weight_source)knob[INT8_WEIGHT_SOURCE]) {
    case WEIGHTS_PACKED:
        if (s->count == 1 && knob[INT8_ROW_PARTS] > 1 && knob[INT8_COL_PARTS] < m->threads)
            cycles += strips * bytes * SHARED * sharing_loss(m, bytes);
        return cycles +
               fmax(bytes * STREAMED / (double)ceil_div(knob[INT8_ROW_PARTS], m->threads), again);
    case WEIGHTS_EACH_TASK:
        return cycles + 4 * again + bytes * packing_cycles * (1 + 16.0 / (double)cols);
    case WEIGHTS_IN_PLACE: /* each piece of a row begins with a miss */
        return s->w_by_columns ? 0 : (double)s->k * PIECE_CYCLES;
    case WEIGHTS_EACH_STRIP: return strips * bytes * packing_cycles * 2;
    }
    return cycles;
}

static void offer_partition(const request *r, offers *to, const int8_shape *s, config c) {
    const machine *m = r->machine;
    const dot_kernels *k = SIMD_PICK(dot_kernels, m);
    const int64_t *knob = c.knob;
    int64_t rows = split_evenly(s->m, STRIP_ROWS, knob[INT8_ROW_PARTS], 0).count;
    int64_t cols = split_evenly(s->n, k->width, knob[INT8_COL_PARTS], 0).count;
    c.slot_bytes = int8_slot_bytes(m, (weight_source)knob[INT8_WEIGHT_SOURCE], rows, cols, s->k);
    if (c.slot_bytes > MAX_SLOT_BYTES)
        return;

    bool in_place =
        s->is_depthwise ||
        (s->k > 0 && can_locate_rows(k, s->epilogue, (weight_source)knob[INT8_WEIGHT_SOURCE],
                                     s->taps, s->k / s->taps, s->x_step));
    double layers =
        (double)(in_place ? located_layers(m, s->taps, cols) : staged_layers(m, k, s->k, cols));
    double strips = (double)ceil_div(rows, STRIP_ROWS);
    double tiles = (double)(ceil_div(cols, k->width) * ceil_div(s->k, k->stretch));
    double vectors = (double)(max64(rows, 2) *
                              ceil_div(s->is_depthwise ? padded_columns(m, cols) : cols, m->lanes));
    double products = vectors * (double)ceil_div(s->k, QUAD) * k->cycles;
    if (knob[INT8_WEIGHT_SOURCE] == WEIGHTS_IN_PLACE)
        products =
            (double)(rows * s->k) *
            (2 + (double)cols * (s->w_by_columns ? BY_COLUMNS_CYCLES : BY_ROWS_CYCLES) / m->lanes);
    double cycles = TASK_CYCLES + (double)cols * COLUMN_CYCLES +
                    strips * (STRIP_CYCLES / layers + tiles * TILE_CYCLES) + products +
                    (double)rows * row_cycles(m, s, in_place, cols) +
                    weight_cycles(m, s, knob, strips, cols);

    /* The first part is the largest; where there are many, the mean counts. */
    int64_t parts = knob[INT8_ROW_PARTS] * knob[INT8_COL_PARTS];
    double mean_share = (double)s->m * (double)s->n / (double)(rows * cols * parts);
    double rounds = (double)ceil_div(parts * s->count, m->threads);
    cycles *= m->threads == 1 ? mean_share : mean_share + (1 - mean_share) / rounds;
    if (m->threads > 1 && rounds > 1)
        cycles += SHARING_CYCLES;
    schedule(&c, m, parts * s->count, cycles);
    offer(to, &c);
}

/* About twice as many parts, and a multiple of the threads where possible. Past `most`, 0. */
static int64_t next_parts(int64_t parts, int64_t most, int threads) {
    int64_t next = parts * 2 > threads ? round_up(parts * 2 - threads + 1, threads) : parts * 2;
    return parts >= most ? 0 : min64(next, most);
}

static void offer_partitions(const request *r, offers *to, const int8_shape *s, config c) {
    const machine *m = r->machine;
    int64_t most_cols = ceil_div(s->n, SIMD_PICK(dot_kernels, m)->width);
    int64_t most_rows = ceil_div(s->m, STRIP_ROWS), fewest_rows = ceil_div(s->m, LONGEST_PART);
    int64_t enough = (int64_t)MOST_TASKS_PER_THREAD * m->threads;
    bool is_last_resort = c.knob[INT8_WEIGHT_SOURCE] == WEIGHTS_EACH_STRIP;
    for (int64_t cols = is_last_resort ? most_cols : ceil_div(s->n, WIDEST_PART); cols;
         cols = next_parts(cols, most_cols, m->threads))
        for (int64_t rows = fewest_rows; rows; rows = next_parts(rows, most_rows, m->threads)) {
            c.knob[INT8_ROW_PARTS] = rows, c.knob[INT8_COL_PARTS] = cols;
            offer_partition(r, to, s, c);
            if (rows * cols * s->count >= enough)
                break;
        }
}

void int8_propose(const request *r, offers *to, const int8_shape *shape,
                  const weight_layout *layout) {
    if (shape->k == 0) {
        offer_partitions(r, to, shape, (config){.format.variant = ANY_FORMAT});
        return;
    }
    bool splits = r->constant_weights && SIMD_PICK(split_kernels, r->machine)->dot.width;
    if (layout)
        offer_partitions(r, to, shape,
                         (config){.format = {layout, splits ? SPLIT_WEIGHTS : WHOLE_WEIGHTS}});
    if (layout && (r->constant_weights || shape->is_depthwise))
        return;
    offer_partitions(r, to, shape, (config){.knob[INT8_WEIGHT_SOURCE] = WEIGHTS_EACH_TASK});
    offer_partitions(r, to, shape, (config){.knob[INT8_WEIGHT_SOURCE] = WEIGHTS_EACH_STRIP});
    if (shape->is_gemm && shape->w_is_dense && shape->m <= MOST_ROWS_IN_PLACE)
        offer_partitions(r, to, shape, (config){.knob[INT8_WEIGHT_SOURCE] = WEIGHTS_IN_PLACE});
}
