#include "conv/stage.h"

#include <string.h>

image_strides window_strides(const window *w) {
    int64_t row = w->axis[WIDTH].count * w->pixel_stride;
    return (image_strides){0, 1, {w->axis[HEIGHT].count * row, row, w->pixel_stride}};
}

/* The positions of a window along one axis that hold a pixel of x, and those pixels. */
typedef struct overlap {
    int64_t first; /* of the window */
    progression x;
} overlap;

static overlap overlap_along(const conv_problem *p, int axis, progression positions) {
    const conv_axis *a = &p->axis[axis];
    int64_t first = max64(ceil_div(-positions.first, positions.step), 0);
    int64_t end = min64(ceil_div(a->in - positions.first, positions.step), positions.count);
    return (overlap){first,
                     {positions.first + first * positions.step, positions.step, end - first}};
}

static void copy_pixels(const launch *l, const window *w, matrix to, view from, int64_t pixels) {
    const copy_kernels *kernels = SIMD_PICK(copy_kernels, l->machine);
    for (int64_t i = 0; i < min64(w->repeats, w->channels.count); i++)
        kernels->copy((view){to.data + i, OPS_F32, to.row, w->repeats},
                      view_at(from, 0, (w->channels.first + i) / w->repeats), pixels,
                      ceil_div(w->channels.count - i, w->repeats));
}

void stage_window(const launch *l, const window *w, float *to) {
    const conv_problem *p = l->problem;
    image_strides strides = window_strides(w);
    overlap o[AXES];
    bool padded = false;
    for (int axis = 0; axis < AXES; axis++) {
        o[axis] = overlap_along(p, axis, w->axis[axis]);
        padded |= o[axis].x.count < w->axis[axis].count;
    }
    if (padded)
        memset(to, 0, (size_t)(w->axis[DEPTH].count * strides.axis[DEPTH]) * sizeof *to);

    /* A single channel's rows are copied all at once. */
    const bool is_plane = w->pixel_stride == 1 && w->repeats == 1;
    const int64_t pixel_step = o[WIDTH].x.step * p->x.axis[WIDTH];
    int64_t i[AXES] = {0};
    for (i[DEPTH] = 0; i[DEPTH] < o[DEPTH].x.count && o[WIDTH].x.count > 0; i[DEPTH]++)
        for (i[HEIGHT] = 0; i[HEIGHT] < o[HEIGHT].x.count; i[HEIGHT]++) {
            matrix row = {to, w->pixel_stride, 1};
            int64_t offset = w->image * p->x.image;
            for (int axis = 0; axis < AXES; axis++) {
                row.data += (o[axis].first + i[axis]) * strides.axis[axis];
                offset += position_at(o[axis].x, i[axis]) * p->x.axis[axis];
            }
            if (is_plane) {
                view from = operand_view(l, PRODUCT_X, offset + w->channels.first * p->x.channel,
                                         o[HEIGHT].x.step * p->x.axis[HEIGHT], pixel_step);
                SIMD_PICK(copy_kernels, l->machine)
                    ->copy(float_view(row.data, strides.axis[HEIGHT]), from, o[HEIGHT].x.count,
                           o[WIDTH].x.count);
                break;
            }
            view from = operand_view(l, PRODUCT_X, offset, pixel_step, p->x.channel);
            copy_pixels(l, w, row, from, o[WIDTH].x.count);
        }
}

double stage_cycles(const machine *m, const conv_problem *p, int64_t channels) {
    if (p->x.channel == 1)
        return 2.5 / m->lanes;
    return p->x.axis[WIDTH] == 1 ? 5.0 / (double)min64(channels, m->lanes) : 1.5;
}
