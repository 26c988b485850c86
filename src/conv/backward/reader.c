#include "conv/backward/reader.h"

reader reader_of(const launch *l, const gradient_factor *factor, progression channels,
                 int64_t joined, float *zeros) {
    const weights_problem *p = l->problem;
    const image_strides *s = &factor->strides;
    view pixels = {l->data[factor->operand], p->dtype[factor->operand], s->axis[WIDTH],
                   channels.count > 1 ? channels.step * s->channel : 1};
    memset(zeros, 0, (size_t)(joined * channels.count) * sizeof *zeros);
    return (reader){SIMD_PICK(copy_kernels, l->machine),
                    factor,
                    view_from(pixels, channels.first * s->channel),
                    channels.count,
                    joined,
                    zeros};
}

bool reads_in_place(const weights_problem *p, const gradient_factor *factor) {
    return p->dtype[factor->operand] == OPS_F32 && factor->strides.channel == 1;
}

double copy_cycles(const machine *m, const weights_problem *p, const gradient_factor *factor) {
    if (factor->strides.channel == 1)
        return reads_in_place(p, factor) ? 0 : 2.0 / m->lanes;
    return factor->strides.axis[WIDTH] * factor->axis[WIDTH].stride == 1 ? 5.0 / m->lanes : 1.5;
}

/* Those of the positions, moved by `shift`, that lie from 0 to `end`. */
static range part_within(progression positions, int64_t shift, int64_t end) {
    int64_t first = positions.first + shift, begin = 0, stop = positions.count;
    if (first < 0)
        begin = min64(ceil_div(-first, positions.step), stop);
    if (first + (stop - 1) * positions.step >= end)
        stop = clamp64(ceil_div(end - first, positions.step), begin, stop);
    return (range){begin, stop - begin};
}

static void copy_pixels(const reader *r, view row, progression columns, float *room,
                        const float **rows) {
    const conv_axis *width = &r->factor->axis[WIDTH];
    int64_t length = r->joined * r->channels, last = (r->joined - 1) * width->dilation;
    if (part_within(columns, 0, width->in - last).count < columns.count)
        memset(room, 0, (size_t)(columns.count * length) * sizeof *room);
    for (int64_t tap = 0; tap < r->joined; tap++) {
        range inside = part_within(columns, tap * width->dilation, width->in);
        if (inside.count == 0)
            continue;
        view from = view_at(row, position_at(columns, inside.first) + tap * width->dilation, 0);
        from.row *= columns.step;
        r->kernels->copy(float_view(room + inside.first * length + tap * r->channels, length), from,
                         inside.count, r->channels);
    }
    for (int64_t i = 0; i < columns.count; i++)
        rows[i] = room + i * length;
}

/* Pixels that cannot be read in place. */
static void read_others(const reader *r, view row, progression columns, float *room,
                        const float **rows) {
    if (columns.count > 0 && row.data)
        copy_pixels(r, row, columns, room, rows);
    else
        for (int64_t i = 0; i < columns.count; i++)
            rows[i] = r->zeros;
}

void read_line(const reader *r, const pixel_line *line, float *room, const float **rows) {
    const gradient_factor *f = r->factor;
    const conv_axis *width = &f->axis[WIDTH];
    progression columns = line->columns;
    view row = view_from(r->pixels, line->image * f->strides.image);
    for (int axis = DEPTH; axis < WIDTH; axis++)
        if (line->at[axis] < 0 || line->at[axis] >= f->axis[axis].in)
            row.data = NULL;
        else
            row = view_from(row, line->at[axis] * f->strides.axis[axis]);

    range direct = {0, 0};
    if (row.data && row.dtype == OPS_F32 && row.col == 1 &&
        (r->joined == 1 || row.row * width->dilation == r->channels)) {
        direct = part_within(columns, 0, width->in - (r->joined - 1) * width->dilation);
        for (int64_t i = direct.first; i < direct.first + direct.count; i++)
            rows[i] = (const float *)row.data + position_at(columns, i) * row.row;
        if (r->joined == 1) /* the others are all padding */
            row.data = NULL;
    }
    int64_t end = direct.first + direct.count;
    read_others(r, row, (progression){columns.first, columns.step, direct.first}, room, rows);
    read_others(r, row, (progression){position_at(columns, end), columns.step, columns.count - end},
                room + end * r->joined * r->channels, rows + end);
}

pixel_line first_line(const gradient_factor *plain, range pixels) {
    const conv_axis *a = plain->axis;
    int64_t row = pixels.first / a[WIDTH].out, column = pixels.first % a[WIDTH].out;
    int64_t plane = row / a[HEIGHT].out;
    return (pixel_line){plane / a[DEPTH].out,
                        {plane % a[DEPTH].out, row % a[HEIGHT].out},
                        {column, 1, min64(pixels.count, a[WIDTH].out - column)}};
}

static int64_t position_met(const conv_axis *a, int64_t output, int64_t tap) {
    return output * a->stride + tap * a->dilation - a->pad;
}

pixel_line line_met(const gradient_factor *factor, const pixel_line *outputs, const int64_t *tap) {
    const conv_axis *a = factor->axis;
    return (pixel_line){outputs->image,
                        {position_met(&a[DEPTH], outputs->at[DEPTH], tap[DEPTH]),
                         position_met(&a[HEIGHT], outputs->at[HEIGHT], tap[HEIGHT])},
                        {position_met(&a[WIDTH], outputs->columns.first, tap[WIDTH]),
                         outputs->columns.step * a[WIDTH].stride, outputs->columns.count}};
}
