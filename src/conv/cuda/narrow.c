#include "conv/cuda/narrow.h"

#include "cuda/runtime.h"

/* Kernels keep positions along an axis in 32 bits. */
#define MAX_POSITION ((int64_t)1 << 30)

const char *refuse_narrow(const request *r) {
    const conv_problem *p = r->problem;
    if (p->groups == 1 || p->channels > NARROW_CHANNELS)
        return "it needs several groups, of at most 32 input channels";
    for (const conv_axis *a = p->axis; a < p->axis + AXES; a++)
        if (a->in > MAX_POSITION || a->out > MAX_POSITION / a->stride ||
            a->taps * a->dilation + max64(a->pad, -a->pad) > MAX_POSITION / 2)
            return "an axis is longer than 2^30";
    return p->groups * p->filters > MAX_POSITION ? "there are more than 2^30 channels" : NULL;
}

static bool has_chunks(const request *r, int operand, const image_strides *s) {
    const epilogue *e = &((const conv_problem *)r->problem)->epilogue;
    int64_t others = s->image | s->axis[DEPTH] | s->axis[HEIGHT] | s->axis[WIDTH];
    return e->dtype[operand] == e->dtype[PRODUCT_X] && r->alignment[operand] >= CHUNK_BYTES &&
           s->channel == 1 && others % (CHUNK_BYTES / ops_dtype_size(e->dtype[operand])) == 0;
}

const char *refuse_chunks(const request *r) {
    const conv_problem *p = r->problem;
    if (p->empty_sum)
        return "the sum is empty";
    if (p->groups * p->filters * ops_dtype_size(p->epilogue.dtype[PRODUCT_X]) % CHUNK_BYTES)
        return "the channels must fill a multiple of 16 bytes";
    if (!has_chunks(r, PRODUCT_X, &p->x) || !has_chunks(r, PRODUCT_Y, &p->y) ||
        (p->epilogue.dtype[PRODUCT_RESIDUAL] && !has_chunks(r, PRODUCT_RESIDUAL, &p->residual)))
        return "x, y and the residual must be channels-last, of one type and aligned to 16 bytes";
    return NULL;
}

double narrow_memory_seconds(const request *r) {
    const conv_problem *p = r->problem;
    double inputs = (double)p->channels * (double)p->axis[DEPTH].in * (double)p->axis[HEIGHT].in *
                    (double)p->axis[WIDTH].in;
    double outputs = (double)p->filters * (double)conv_pixels(p);
    double size = (double)ops_dtype_size(p->epilogue.dtype[PRODUCT_X]);
    return cuda_memory_seconds(r->machine,
                               size * (double)(p->batch * p->groups) * (inputs + outputs));
}
