#include "conv/winograd_grid.h"

static const scheme *scheme_along(tiling t, int axis) {
    return axis == HEIGHT ? t.height : t.width;
}

static bool scheme_fits(const scheme *s, const conv_axis *a) {
    return a->taps == s->taps && a->stride == s->stride && (a->stride == 1 || a->dilation == 1);
}

bool tiling_fits(int64_t index, const conv_axis axis[AXES]) {
    return scheme_fits(tilings[index].height, &axis[HEIGHT]) &&
           scheme_fits(tilings[index].width, &axis[WIDTH]);
}

const char *refuse_tilings(const request *r, const conv_axis axis[AXES]) {
    if (r->math == OPS_MATH_STRICT || r->reproducible)
        return "strict and reproducible math rule it out";
    for (int i = 0; i < TILINGS; i++)
        if (tiling_fits(i, axis))
            return NULL;
    return "it takes 3x3 filters with a stride of 1 or 2, and 1x3 and 5x5 ones with a stride of 1";
}

tile_grid tile_grid_of(int64_t tiling_index, int64_t batch, const conv_axis axis[AXES]) {
    tile_grid g = {tilings[tiling_index], batch, .along[DEPTH] = axis[DEPTH].out};
    for (int i = HEIGHT; i <= WIDTH; i++) {
        g.per_phase[i] =
            ceil_div(axis[i].out, axis[i].dilation * scheme_along(g.tiling, i)->outputs);
        g.along[i] = g.per_phase[i] * min64(axis[i].dilation, axis[i].out);
    }
    g.tiles = batch * g.along[DEPTH] * g.along[HEIGHT] * g.along[WIDTH];
    return g;
}

tile_row first_tile_row(const tile_grid *g, const conv_axis axis[AXES], range tiles) {
    int64_t shape[] = {g->batch, g->along[DEPTH], g->along[HEIGHT], g->along[WIDTH]}, at[1 + AXES];
    unravel(tiles.first, 1 + AXES, shape, at);
    int64_t in_row = g->per_phase[WIDTH] - at[1 + WIDTH] % g->per_phase[WIDTH];
    tile_row row = {min64(min64(in_row, tiles.count), TILES_AT_ONCE), at[0], {at[1 + DEPTH]}};
    for (int i = HEIGHT; i <= WIDTH; i++) {
        int64_t phase = at[1 + i] / g->per_phase[i], within = at[1 + i] % g->per_phase[i];
        row.first[i] = phase + within * scheme_along(g->tiling, i)->outputs * axis[i].dilation;
    }
    return row;
}
