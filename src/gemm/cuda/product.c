#include "gemm/cuda/product.h"

/* Whether everything that moves from one row or column to another keeps the alignment. */
static bool lines_are_aligned(const gpu_product *p, int operand, int64_t line_stride) {
    const gpu_matrix *a = &p->operand[operand];
    int64_t all = a->start | line_stride;
    for (int axis = 0; axis < p->batch_axes; axis++)
        all |= a->batch[axis];
    for (int axis = 0; axis <= IMAGE_AXIS; axis++)
        all |= a->pixel[axis];
    return a->aligned && all * element_bytes(p, operand) % CHUNK_BYTES == 0;
}

bool has_aligned_rows(const gpu_product *p, int operand) {
    const gpu_matrix *a = &p->operand[operand];
    return a->col == 1 && lines_are_aligned(p, operand, a->row);
}

bool has_aligned_columns(const gpu_product *p, int operand) {
    const gpu_matrix *a = &p->operand[operand];
    return a->row == 1 && !a->by_pixel && lines_are_aligned(p, operand, a->col);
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

int64_t lay_out_copy(aligning_copy *c) {
    int last = c->rank - 1;
    int64_t elements = round_up(c->shape[last], CHUNK_BYTES / c->element_bytes);
    c->to[last] = 1;
    for (int axis = last - 1; axis >= 0; elements *= c->shape[axis--])
        c->to[axis] = c->shape[axis] > 1 ? elements : 0;
    return elements * c->element_bytes;
}
