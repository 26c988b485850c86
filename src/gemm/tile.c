/* The cost model of the tile kernel. */
#include "gemm/tile.h"

#include <math.h>

/* A core issues two multiply-adds and two loads a cycle, and a multiply-add takes four. */
static double one_tile(int64_t rows, int64_t vectors, double depth) {
    const double entry = 18, per_sum = 1.25;
    double products = (double)(rows * vectors), loads = (double)(rows + vectors);
    double stalls = 0.04 + 0.08 * loads; /* fitted to measurements */
    double step = fmax(fmax(products / 2, 4), loads / 2) + stalls;
    return vectors ? depth * step + entry + per_sum * products : 0;
}

double strip_cycles(const machine *m, int64_t rows, int64_t cols, int vectors, double depth) {
    const double ragged_edge = 25, spaced = 1.1; /* a last, narrower tile reads part of a panel */
    int64_t all_vectors = ceil_div(cols, m->lanes), whole_panels = all_vectors / vectors;
    return (double)whole_panels * one_tile(rows, vectors, depth) +
           spaced * one_tile(rows, all_vectors % vectors, depth) +
           (cols % m->lanes ? ragged_edge : 0);
}

double tile_cycles(const machine *m, int64_t rows, int64_t cols, int vectors, double depth) {
    const double entry = 60, per_strip = 12;
    int64_t strips = ceil_div(rows, TILE_ROWS(m->registers, vectors));
    int64_t height = rows / strips, taller = rows % strips;
    return entry + (double)strips * per_strip +
           (double)taller * strip_cycles(m, height + 1, cols, vectors, depth) +
           (double)(strips - taller) * strip_cycles(m, height, cols, vectors, depth);
}

widths panel_widths(const machine *m, int64_t cols) {
    int widest = MAX_TILE_VECTORS(m->registers);
    int64_t needed = ceil_div(cols, m->lanes);
    if (needed < widest)
        return (widths){1, {(int)max64(needed, 1)}};
    return (widths){2, {widest - 1, widest}};
}
