/* The kernel that finds the rows or windows of a strip in the input, to be read where they lie. */
#ifndef OPS_INT8_LOCATING_H
#define OPS_INT8_LOCATING_H

#include "int8/staging.h"

/* A number for each row of a layer, and two to spare: the size of a run. */
typedef uint64_t of_rows __attribute__((vector_size(sizeof(strip_run))));

#define LOAD_ROWS(name, list)                                                                      \
    of_rows name;                                                                                  \
    memcpy(&(name), list, sizeof(name))

/* Whether a tap is padding for all of a layer's rows. */
SIMD_INLINE bool is_outside(const input_axis *a, range rows, int64_t tap) {
    for (int64_t i = rows.first; i < rows.first + rows.count; i++)
        if (is_inside(a, i, tap))
            return false;
    return true;
}

/* Returns the end of the runs. Padding that adds nothing is left out where whole lines have it. */
SIMD_INLINE strip_run *locate_taps(const int8_input *x, range rows, const uint8_t *padding,
                                   strip_run *run) {
    const input_axis deep = x->axis[DEPTH], high = x->axis[HEIGHT], wide = x->axis[WIDTH];
    LOAD_ROWS(corner, x->at + rows.first);
    LOAD_ROWS(front, deep.origin + rows.first);
    LOAD_ROWS(top, high.origin + rows.first);
    LOAD_ROWS(left, wide.origin + rows.first);
    const int64_t channels = x->channels;
    int64_t first = 0;
    for (int64_t d = 0; d < deep.taps; d++)
        for (int64_t h = 0; h < high.taps; h++) {
            const int64_t count =
                x->padding == x->flip && is_outside(&high, rows, h) ? 0 : channels;
            const of_rows line =
                corner + ((uintptr_t)x->data + (uint64_t)(d * deep.step + h * high.step));
            const of_rows has_line =
                (of_rows)((front + (uint64_t)(d * deep.dilation) < (uint64_t)deep.in) &
                          (top + (uint64_t)(h * high.dilation) < (uint64_t)high.in));
            for (int64_t w = 0; w < wide.taps; w++, run++, first += channels) {
                const of_rows inside =
                    has_line & (of_rows)(left + (uint64_t)(w * wide.dilation) < (uint64_t)wide.in);
                const of_rows address =
                    (inside & (line + (uint64_t)(w * wide.step))) | (~inside & (uintptr_t)padding);
                memcpy(run, &address, sizeof *run);
                run->first = first, run->count = count;
            }
        }
    return run;
}

static void locate(const int8_input *x, range rows, run_table *to) {
    strip_run *run = to->runs;
    for (int64_t i = 0; i < rows.count; i += STRIP_ROWS) {
        const range layer = {rows.first + i, min64(rows.count - i, STRIP_ROWS)};
        if (x->has_window) {
            run = locate_taps(x, layer, to->padding, run);
            continue;
        }
        LOAD_ROWS(address, x->at + layer.first);
        address += (uintptr_t)x->data;
        memcpy(run, &address, sizeof *run);
        run->first = 0, run->count = x->channels;
        run++;
    }
}

#endif
