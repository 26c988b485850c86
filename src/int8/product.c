#include "int8/product.h"

#include "core/operator.h"
#include "core/parallel.h"
#include "int8/plain.h"
#include "int8/split.h"

#include <string.h>

/* Those of x, y and the residual, and a window's origins. */
enum { ROW_LISTS = 3 + AXES };

static int64_t panel_bytes(const dot_kernels *k, int64_t depth) {
    return round_up(depth, QUAD) * k->width;
}

static int64_t totals_bytes(const dot_kernels *k, int64_t cols) {
    return slot_part(round_up(cols, k->width) * (int64_t)sizeof(uint32_t));
}

static int64_t matrix_bytes(const dot_kernels *k, int64_t depth, int64_t cols) {
    return totals_bytes(k, cols) + slot_part(ceil_div(cols, k->width) * panel_bytes(k, depth));
}

/* A matrix in panels, from a column on. */
typedef struct packed_matrix {
    uint32_t *totals;
    int8_panels panels;
    excess_lists *excesses; /* null unless the panels are split */
    int64_t list;           /* of the first panel's first stretch */
} packed_matrix;

static packed_matrix matrix_in(const dot_kernels *k, char *memory, int64_t depth, int64_t cols,
                               int64_t first) {
    int64_t stride = panel_bytes(k, depth);
    return (packed_matrix){
        (uint32_t *)memory + first,
        {(int8_t *)memory + totals_bytes(k, cols) + first / k->width * stride, stride}};
}

static uint8_t flip_between(ops_dtype given, ops_dtype wanted) {
    return given == wanted ? 0 : TOP_BIT;
}

static int32_t shift_between(ops_dtype given, ops_dtype wanted) {
    return (int32_t)(dtypes[wanted].lowest - dtypes[given].lowest);
}

static int64_t stored_bytes(const machine *m, int64_t depth, int64_t cols, int variant) {
    return matrix_bytes(SIMD_PICK(dot_kernels, m), depth, cols) +
           (variant == SPLIT_WEIGHTS ? excess_bytes(m, depth, cols) : 0);
}

size_t packed_int8_bytes(const machine *m, const packing *all, int variant) {
    return (size_t)(all->count * stored_bytes(m, all->depth, all->cols, variant));
}

/* A task of packing reads a few cache lines of each row of k x n weights. */
enum { PACKED_COLUMNS = 256 };

typedef struct packing_job {
    const launch *launch;
    const packing *all;
    int variant;
    char *packed;
} packing_job;

static char *start_of_matrix(const packing_job *job, int64_t index) {
    return job->packed + index * stored_bytes(job->launch->machine, job->all->depth, job->all->cols,
                                              job->variant);
}

static int8_panels pack_columns(const packing_job *job, const dot_kernels *k, int64_t index,
                                range cols) {
    const packing *all = job->all;
    int8_weights w = all->matrix(job->launch->problem, all->tensor, index);
    w.flip = flip_between(all->tensor->dtype, OPS_S8);
    packed_matrix to = matrix_in(k, start_of_matrix(job, index), all->depth, all->cols, cols.first);
    memset(to.totals, 0, (size_t)round_up(cols.count, k->width) * sizeof *to.totals);
    k->pack(&w, (range){0, all->depth}, cols, to.panels, to.totals);
    return to.panels;
}

static void pack_whole(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing_job *job = state;
    const dot_kernels *k = SIMD_PICK(dot_kernels, job->launch->machine);
    int64_t parts = ceil_div(job->all->cols, PACKED_COLUMNS);
    pack_columns(job, k, task / parts, split_evenly(job->all->cols, k->width, parts, task % parts));
}

static void pack_and_split(const void *state, int64_t index, void *slot) {
    (void)slot;
    const packing_job *job = state;
    const machine *m = job->launch->machine;
    int64_t depth = job->all->depth;
    range cols = {0, job->all->cols};
    int8_panels packed = pack_columns(job, &SIMD_PICK(split_kernels, m)->dot, index, cols);
    void *lists = start_of_matrix(job, index) + stored_bytes(m, depth, cols.count, WHOLE_WEIGHTS);
    if (!split_weights(m, packed, depth, cols.count, lists))
        pack_columns(job, SIMD_PICK(dot_kernels, m), index, cols);
}

ops_status pack_int8(const launch *l, const packing *all, int variant, void *packed) {
    packing_job job = {l, all, variant, packed};
    if (variant == SPLIT_WEIGHTS)
        parallel_run(l, all->count, pack_and_split, &job);
    else
        parallel_run(l, all->count * ceil_div(all->cols, PACKED_COLUMNS), pack_whole, &job);
    return OPS_OK;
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

int64_t strip_layers(const machine *m, const dot_kernels *k, int64_t depth, int64_t cols) {
    int64_t side_by_side = STRETCH_BYTES / layer_bytes(depth * (STRETCH_BYTES / k->stretch));
    return clamp64(min64(side_by_side, LAYERED_SUMS_BYTES / layer_sums_bytes(m, cols)), 1,
                   MOST_LAYERS);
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

static void sum_strip(const int8_product *p, packed_matrix w, strip *s) {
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
        k->multiply(s->staged, w.panels, depth.count, &s->sums, depth.first > 0);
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
    packed_matrix w = find_weights(p, (weight_source)p->launch->config->knob[INT8_WEIGHT_SOURCE]);
    p->out.column_sums = w.totals;

    ending n = {p->out};
    const int64_t layers = strip_layers(m, p->kernels, p->out.depth, p->cols.count);
    const row_view *y = &p->out.block.y;
    s.sums.y_bytes = dtypes[y->dtype].bytes;
    s.sums.y = y->col == 1 && s.sums.y_bytes > 1 ? y->data : NULL;
    for (; s.first_row < p->rows.count; s.first_row += s.sums.rows) {
        s.sums.rows = next_rows(p->rows.count - s.first_row, layers);
        s.sums.y_at = y->at + s.first_row;
        sum_strip(p, w, &s);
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
