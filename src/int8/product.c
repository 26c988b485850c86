#include "int8/product.h"

#include "core/operator.h"
#include "core/parallel.h"
#include "int8/plain.h"
#include "int8/split.h"

#include <string.h>

/* Those of x, y and the residual, and a window's origins. */
enum { ROW_LISTS = 3 + AXES };

static int64_t term_bytes(const dot_kernels *k) {
    return STRETCH_BYTES / k->stretch;
}

static int32_t shift_between(ops_dtype given, ops_dtype wanted) {
    return (int32_t)(dtypes[wanted].lowest - dtypes[given].lowest);
}

/* So many terms of the widest panel fit the stack beside the rest of a slot. */
enum { SHORT_STRETCH = 256 };

static int64_t depth_in_slot(weight_source source, int64_t depth) {
    return source == WEIGHTS_IN_PLACE     ? 0
           : source == WEIGHTS_EACH_STRIP ? min64(depth, SHORT_STRETCH)
                                          : depth;
}

/* The sums of several layers take at most a quarter of L1. */
enum { LAYERED_SUMS_BYTES = 8 << 10 };

static int64_t layer_sums_bytes(const machine *m, int64_t cols) {
    return STRIP_ROWS * padded_columns(m, cols) * (int64_t)sizeof(uint32_t);
}

static int64_t sums_bytes(const machine *m, int64_t cols) {
    return max64(layer_sums_bytes(m, cols), LAYERED_SUMS_BYTES);
}

static int64_t layers_with_sums(const machine *m, int64_t most, int64_t cols) {
    return clamp64(min64(most, LAYERED_SUMS_BYTES / layer_sums_bytes(m, cols)), 1, MOST_LAYERS);
}

int64_t staged_layers(const machine *m, const dot_kernels *k, int64_t depth, int64_t cols) {
    return layers_with_sums(m, STRETCH_BYTES / layer_bytes(depth * term_bytes(k)), cols);
}

int64_t located_layers(const machine *m, int64_t taps, int64_t cols) {
    return layers_with_sums(m, MOST_RUNS / taps, cols);
}

bool can_locate_rows(const dot_kernels *k, const epilogue *e, weight_source source, int64_t taps,
                     int64_t channels, int64_t step) {
    const int64_t shortest_run = 32; /* shorter ones are better joined by staging */
    return term_bytes(k) == 1 && e->dtype[PRODUCT_X] == k->input && e->dtype[PRODUCT_W] == OPS_S8 &&
           !e->dtype[PRODUCT_W_ZERO] && (source == WEIGHTS_PACKED || source == WEIGHTS_EACH_TASK) &&
           step == 1 && channels > 0 && channels % QUAD == 0 &&
           (taps == 1 || (taps <= MOST_RUNS && channels >= shortest_run));
}

int64_t int8_slot_bytes(const machine *m, weight_source source, int64_t rows, int64_t cols,
                        int64_t depth) {
    const dot_kernels *k = SIMD_PICK(dot_kernels, m);
    return ROW_LISTS * slot_part(rows * (int64_t)sizeof(int64_t)) +
           slot_part((int64_t)STRIP_ROWS * STRIP_ROW_BYTES) + slot_part(sums_bytes(m, cols)) +
           slot_part(padded_columns(m, cols) * ENDING_BYTES) +
           (source == WEIGHTS_PACKED ? 0 : matrix_bytes(k, depth_in_slot(source, depth), cols));
}

void int8_product_start(int8_product *p, const launch *l, int64_t m, int64_t n, int64_t part,
                        void *slot) {
    const int64_t *knob = l->config->knob;
    const dot_kernels *k = SIMD_PICK(dot_kernels, l->machine);
    *p = (int8_product){
        .launch = l,
        .kernels = k,
        .slot = slot,
        .all_cols = n,
        /* Neighbouring tasks share their weights. */
        .rows = split_evenly(m, STRIP_ROWS, knob[INT8_ROW_PARTS], part % knob[INT8_ROW_PARTS]),
        .cols = split_evenly(n, k->width, knob[INT8_COL_PARTS], part / knob[INT8_ROW_PARTS]),
    };
    int64_t **lists[ROW_LISTS] = {&p->x.at,
                                  &p->out.block.y.at,
                                  &p->out.block.residual.at,
                                  &p->x.axis[DEPTH].origin,
                                  &p->x.axis[HEIGHT].origin,
                                  &p->x.axis[WIDTH].origin};
    for (int i = 0; i < ROW_LISTS; i++)
        *lists[i] = take_from_slot(&p->slot, p->rows.count * (int64_t)sizeof(int64_t));
}

static void describe_types(int8_product *p, const epilogue *e) {
    p->x.flip = flip_between(e->dtype[PRODUCT_X], p->kernels->input);
    p->w.flip = flip_between(e->dtype[PRODUCT_W], OPS_S8);
    p->x.padding = p->out.x_zero.data ? *(const uint8_t *)p->out.x_zero.data : 0;
    p->out.x_shift = shift_between(e->dtype[PRODUCT_X], p->kernels->input);
    p->out.w_shift = shift_between(e->dtype[PRODUCT_W], OPS_S8);
    p->out.block.epilogue = e;
    p->out.data = p->launch->data;
    p->out.cols = p->cols.count;
}

/* Split weights bring their own kernels. */
static packed_matrix find_packed_weights(int8_product *p) {
    const machine *m = p->launch->machine;
    int variant = p->launch->config->format.variant;
    int64_t depth = p->out.depth;
    char *own = (char *)p->launch->data[PRODUCT_W] +
                p->matrix * stored_bytes(m, depth, p->all_cols, variant);
    packed_matrix w = matrix_in(p->kernels, own, depth, p->all_cols, p->cols.first);
    excess_lists *excesses = (void *)(own + stored_bytes(m, depth, p->all_cols, WHOLE_WEIGHTS));
    if (variant == SPLIT_WEIGHTS && excesses->lists) {
        p->kernels = &SIMD_PICK(split_kernels, m)->dot;
        w.excesses = excesses, w.list = p->cols.first / p->kernels->width;
    }
    return w;
}

static packed_matrix find_weights(int8_product *p, weight_source source) {
    const dot_kernels *k = p->kernels;
    int64_t depth = p->out.depth;
    if (depth == 0)
        return (packed_matrix){0};
    if (source == WEIGHTS_PACKED)
        return find_packed_weights(p);
    memset(p->slot, 0, (size_t)totals_bytes(k, p->cols.count));
    return matrix_in(k, p->slot, depth_in_slot(source, depth), p->cols.count, 0);
}

typedef struct strip {
    void *staged;
    int64_t first_row;
    int64_t taps; /* 0 unless x is read in place */
    strip_sums sums;
    uint32_t row_sums[MOST_LAYERS * STRIP_ROWS];
} strip;

/* The kernel takes off x's zero points, so the sums of the weights' columns are left at 0. */
static void sum_in_place(const int8_product *p, strip *s) {
    const ops_dtype dtype = p->out.block.epilogue->dtype[PRODUCT_X];
    const view zeros = p->out.x_zero;
    for (int64_t i = 0, row = s->first_row; i < s->sums.rows; i++, row++) {
        const view x = {(void *)(p->x.data + p->x.at[row]), dtype, 0, p->x.step};
        double zero = zeros.data ? ops_element_get(zeros.dtype, zeros.data, row * zeros.row) : 0;
        SIMD_PICK(plain_kernels, p->launch->machine)
            ->multiply(x, (int32_t)zero, &p->w, p->cols, s->sums.data + i * s->sums.stride);
    }
}

/* The taps of an x that can be read in place, or else 0. */
static int64_t taps_in_place(const int8_product *p, weight_source source, packed_matrix w) {
    if (p->out.depth == 0 || w.excesses)
        return 0;
    const int64_t taps = p->out.depth / p->x.channels;
    return p->is_depthwise || ((!p->x.has_window || p->x.channels <= MOST_PADDING) &&
                               can_locate_rows(p->kernels, p->out.block.epilogue, source, taps,
                                               p->x.channels, p->x.step))
               ? taps
               : 0;
}

static void sum_located(const int8_product *p, packed_matrix w, strip *s) {
    run_table *table = s->staged;
    if (s->first_row == 0 && p->x.has_window)
        memset(table->padding, p->x.padding,
               (size_t)(p->is_depthwise ? p->cols.count : p->x.channels));
    if (s->first_row == 0 && p->launch->config->knob[INT8_WEIGHT_SOURCE] == WEIGHTS_EACH_TASK)
        p->kernels->pack(&p->w, (range){0, p->out.depth}, p->cols, w.panels, w.totals);
    p->kernels->locate(&p->x, (range){s->first_row, s->sums.rows}, table);
    if (p->is_depthwise)
        SIMD_PICK(depthwise_dot_kernels, p->launch->machine)
            ->multiply(&p->x, table, s->taps, w.panels, &s->sums);
    else
        p->kernels->multiply(table->runs, s->taps, w.panels, &s->sums, false);
}

static void multiply_staged(const dot_kernels *k, const strip *s, int8_panels w, range depth) {
    strip_run runs[MOST_LAYERS];
    const char *layer = s->staged;
    const int64_t apart = layer_bytes(depth.count * term_bytes(k));
    for (int64_t i = 0; i * STRIP_ROWS < s->sums.rows; i++) {
        for (int64_t row = 0; row < STRIP_ROWS; row++)
            runs[i].x[row] = layer + row * STRIP_ROW_BYTES;
        runs[i].first = 0, runs[i].count = depth.count;
        layer += apart;
    }
    k->multiply(runs, 1, w, &s->sums, depth.first > 0);
}

static void sum_staged(const int8_product *p, packed_matrix w, strip *s) {
    const dot_kernels *k = p->kernels;
    weight_source source = (weight_source)p->launch->config->knob[INT8_WEIGHT_SOURCE];
    int64_t stretch = source == WEIGHTS_EACH_STRIP ? SHORT_STRETCH : k->stretch;
    bool is_first = s->first_row == 0, in_place = source == WEIGHTS_IN_PLACE;
    if (in_place)
        sum_in_place(p, s);
    if (p->out.depth == 0)
        memset(s->sums.data, 0, (size_t)sums_bytes(p->launch->machine, p->cols.count));
    if (needs_row_sums(&p->out))
        memset(s->row_sums, 0, sizeof s->row_sums);
    for (range depth = {0}; depth.first < p->out.depth; depth.first += stretch) {
        depth.count = min64(p->out.depth - depth.first, stretch);
        if (source == WEIGHTS_EACH_STRIP || (source == WEIGHTS_EACH_TASK && is_first))
            k->pack(&p->w, depth, p->cols, w.panels, is_first ? w.totals : NULL);
        k->stage(&p->x, (range){s->first_row, s->sums.rows}, depth, s->staged);
        if (needs_row_sums(&p->out))
            k->sum_rows(s->staged, s->sums.rows, depth.count, s->row_sums);
        if (in_place)
            continue;
        multiply_staged(k, s, w.panels, depth);
        if (w.excesses) {
            excess_span span = {w.excesses->first + w.list, excesses_of(w.excesses)};
            SIMD_PICK(split_kernels, p->launch->machine)
                ->add_excesses(span, s->staged, depth.count, &s->sums);
            w.list += w.excesses->panels;
        }
        if (source != WEIGHTS_EACH_STRIP)
            w.panels.data += panel_bytes(k, depth.count);
    }
}

/* Two short strips at the end are quicker than a full one and a very short one. */
static int64_t next_rows(int64_t left, int64_t layers) {
    int64_t whole = left / STRIP_ROWS - (left % STRIP_ROWS != 0);
    return whole > 0           ? min64(whole, layers) * STRIP_ROWS
           : left < STRIP_ROWS ? left
                               : (left + 1) / 2;
}

void int8_product_run(int8_product *p, const epilogue *e) {
    const machine *m = p->launch->machine;
    const finish_kernels *finishing = SIMD_PICK(finish_kernels, m);
    int64_t padded = padded_columns(m, p->cols.count);
    strip s = {.staged = take_from_slot(&p->slot, (int64_t)STRIP_ROWS * STRIP_ROW_BYTES)};
    s.sums = (strip_sums){take_from_slot(&p->slot, sums_bytes(m, p->cols.count)), padded,
                          .cols = p->cols.count};
    void *scratch = take_from_slot(&p->slot, padded * ENDING_BYTES);
    describe_types(p, e);
    const weight_source source = (weight_source)p->launch->config->knob[INT8_WEIGHT_SOURCE];
    packed_matrix w = find_weights(p, source);
    s.taps = taps_in_place(p, source, w);
    p->out.column_sums = w.totals;

    ending n = {p->out};
    const int64_t layers = s.taps ? located_layers(m, s.taps, p->cols.count)
                                  : staged_layers(m, p->kernels, p->out.depth, p->cols.count);
    const row_view *y = &p->out.block.y;
    s.sums.y_bytes = dtypes[y->dtype].bytes;
    s.sums.y = y->col == 1 && s.sums.y_bytes > 1 ? y->data : NULL;
    for (; s.first_row < p->rows.count; s.first_row += s.sums.rows) {
        s.sums.rows = next_rows(p->rows.count - s.first_row, layers);
        s.sums.y_at = y->at + s.first_row;
        (s.taps ? sum_located : sum_staged)(p, w, &s);
        if (s.first_row == 0) /* only now are the columns' sums sure to be known */
            finishing->start(&n, scratch);
        finishing->finish(&n, s.first_row, &s.sums, s.row_sums);
    }
}

ops_status check_int8_types(const void *args) {
    call c;
    TRY(read_call(args, &c));
    for (int i = 0; i < c.op->operand_count; i++)
        if (operand_of(&c, i) && operand_of(&c, i)->dtype == OPS_F64)
            return UNSUPPORTED("the type of %s (f64) must be f32, f16 or bf16 on the CPU",
                               c.op->operands[i].name);
    return OPS_OK;
}
