#include "gemm/cuda/product.h"

/* Whether everything that moves from one row or column to another keeps the alignment. */
static bool lines_are_aligned(const gpu_product *p, int operand, int64_t line_stride, int bytes) {
    const gpu_matrix *a = &p->operand[operand];
    int64_t all = a->start | line_stride;
    for (int axis = 0; axis < p->batch_axes; axis++)
        all |= a->batch[axis];
    for (int axis = 0; axis <= IMAGE_AXIS; axis++)
        all |= a->pixel[axis];
    return a->aligned && all * element_bytes(p, operand) % bytes == 0;
}

bool has_aligned_rows(const gpu_product *p, int operand) {
    const gpu_matrix *a = &p->operand[operand];
    return a->col == 1 && lines_are_aligned(p, operand, a->row, CHUNK_BYTES);
}

bool has_rows_on_lines(const gpu_product *p, int operand) {
    const gpu_matrix *a = &p->operand[operand];
    return a->col == 1 && lines_are_aligned(p, operand, a->row, STEP_BYTES);
}

bool has_aligned_columns(const gpu_product *p, int operand) {
    const gpu_matrix *a = &p->operand[operand];
    return a->row == 1 && !a->by_pixel && lines_are_aligned(p, operand, a->col, CHUNK_BYTES);
}

bool has_column_bias(const gpu_product *p) {
    return p->epilogue.dtype[PRODUCT_BIAS] && p->operand[PRODUCT_BIAS].row == 0;
}

static bool has_simple_terms(const gpu_product *p) {
    enum { RESIDUAL_COLUMNS = 8 }; /* are read or skipped together */
    const epilogue *e = &p->epilogue;
    if (e->alpha != 1 || e->beta != 0 || e->dtype[PRODUCT_SCALE] ||
        (e->dtype[PRODUCT_BIAS] && !has_column_bias(p)))
        return false;
    return !e->dtype[PRODUCT_RESIDUAL] ||
           (e->dtype[PRODUCT_RESIDUAL] == e->dtype[PRODUCT_Y] &&
            !p->operand[PRODUCT_RESIDUAL].by_pixel && has_aligned_rows(p, PRODUCT_RESIDUAL) &&
            p->n % RESIDUAL_COLUMNS == 0);
}

static bool ends_transposed(const gpu_product *p) {
    const epilogue *e = &p->epilogue;
    return e->dtype[PRODUCT_X] == OPS_F32 && e->dtype[PRODUCT_Y] == OPS_F32 &&
           p->operand[PRODUCT_Y].row == 1 && e->alpha == 1 && e->beta == 0 && is_clamp(&e->act) &&
           !e->dtype[PRODUCT_SCALE] && !e->dtype[PRODUCT_RESIDUAL] &&
           (!e->dtype[PRODUCT_BIAS] || p->operand[PRODUCT_BIAS].col == 0);
}

ending choose_ending(const gpu_product *p) {
    const epilogue *e = &p->epilogue;
    const gpu_matrix *y = &p->operand[PRODUCT_Y];
    if (is_quantized(p))
        return ENDING_QUANTIZED;
    if (y->col != 1 && ends_transposed(p))
        return ENDING_TRANSPOSED;
    if (y->by_pixel || y->col != 1 || !has_simple_terms(p))
        return ENDING_GENERAL;
    bool ends_in_clamp = is_clamp(&e->act) && e->residual_mode == OPS_RESIDUAL_ADD;
    if (e->dtype[PRODUCT_Y] == OPS_F32)
        return ends_in_clamp && has_aligned_rows(p, PRODUCT_Y) && p->n % 2 == 0 ? ENDING_F32
                                                                                : ENDING_GENERAL;
    if (e->dtype[PRODUCT_Y] != e->dtype[PRODUCT_X])
        return ENDING_GENERAL;
    return ends_in_clamp ? ENDING_CLAMPED : ENDING_ACTIVATED;
}

bool has_plain_quantized_terms(const gpu_product *p) {
    const epilogue *e = &p->epilogue;
    return is_clamp(&e->act) && e->beta == 0 && !e->dtype[PRODUCT_RESIDUAL] &&
           !e->dtype[PRODUCT_W_ZERO] && p->operand[PRODUCT_SCALE].row == 0 &&
           p->operand[PRODUCT_BIAS].row == 0;
}

bool stores_byte_rows(const gpu_product *p) {
    return element_bytes(p, PRODUCT_Y) == 1 && !p->operand[PRODUCT_Y].by_pixel &&
           has_aligned_rows(p, PRODUCT_Y) && p->n % CHUNK_BYTES == 0;
}

bool can_transpose(const gpu_product *p) {
    return !p->operand[PRODUCT_X].by_pixel && !p->operand[PRODUCT_RESIDUAL].by_pixel &&
           !p->operand[PRODUCT_Y].by_pixel;
}

gpu_product transposed_product(const gpu_product *p) {
    gpu_product t = *p;
    t.m = p->n, t.n = p->m;
    t.operand[PRODUCT_X] = p->operand[PRODUCT_W], t.operand[PRODUCT_W] = p->operand[PRODUCT_X];
    for (int i = PRODUCT_SCALE; i < PRODUCT_OPERANDS; i++)
        t.operand[i].row = p->operand[i].col, t.operand[i].col = p->operand[i].row;
    return t;
}

static void widen(int64_t size, int64_t stride, int64_t *least, int64_t *greatest) {
    *(stride < 0 ? least : greatest) += (size - 1) * stride;
}

void slab_range(const gpu_product *p, int operand, int64_t *least, int64_t *greatest) {
    const gpu_matrix *a = &p->operand[operand];
    *least = *greatest = a->start;
    for (int axis = 0; axis < p->batch_axes; axis++)
        widen(p->batch_shape[axis], a->batch[axis], least, greatest);
    for (int axis = 0; axis < WINDOW_AXES && operand == PRODUCT_W; axis++)
        widen(p->window[axis].taps, a->pixel[axis], least, greatest);
    if (operand == PRODUCT_Y)
        widen(p->splits, p->split_stride, least, greatest);
}

bool has_large_weights(const machine *m, const gpu_product *p) {
    enum { KEPT_SHARE = 4 }; /* of L2, whose halves each hold a copy */
    double elements = (double)p->n * (double)product_taps(p) * (double)p->channels;
    for (int axis = 0; axis < p->batch_axes; axis++) {
        if (p->operand[PRODUCT_W].batch[axis] == 0)
            return false;
        elements *= (double)p->batch_shape[axis];
    }
    return elements * element_bytes(p, PRODUCT_W) * KEPT_SHARE > (double)m->l2_bytes;
}

double product_bytes(const gpu_product *p) {
    double pixels = (double)p->m, outputs = (double)p->m * (double)p->n;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        pixels *= (double)min64(p->window[axis].stride, p->window[axis].taps);
    double factors = (pixels + (double)p->n * (double)product_taps(p)) * (double)p->channels;
    int passes = 1 + (p->epilogue.dtype[PRODUCT_RESIDUAL] != 0) + (p->epilogue.beta != 0);
    return (double)p->batches *
           (factors * element_bytes(p, PRODUCT_X) + outputs * passes * element_bytes(p, PRODUCT_Y));
}

int64_t padded_length(int64_t length, int element_bytes, bool on_lines) {
    bool whole_lines = on_lines && length * element_bytes > CHUNK_BYTES;
    return round_up(length, (whole_lines ? STEP_BYTES : CHUNK_BYTES) / element_bytes);
}

int64_t lay_out_copy(aligning_copy *c) {
    int last = c->rank - 1;
    int64_t elements = padded_length(c->shape[last], c->element_bytes, c->on_lines);
    c->to[last] = 1;
    for (int axis = last - 1; axis >= 0; elements *= c->shape[axis--])
        c->to[axis] = c->shape[axis] > 1 ? elements : 0;
    return elements * c->element_bytes;
}
