#include "int8/split.h"

#include "core/parallel.h"

#include <math.h>

/* 255 times as much still fits 16 bits. */
enum { LARGEST_PAIR = 128 };

/* Splitting a vector of quads saves about the time of one excess, so it pays up to this many... */
#define EXCESSES_PER_VECTOR 1.0
/* ...less so many for adding them up in each vector of sums. Very few need none of that. */
#define EXCESSES_PER_SUM 12
#define FEW_EXCESSES_PER_VECTOR 0.2

static int64_t count_lists(const dot_kernels *k, int64_t depth, int64_t cols) {
    return ceil_div(depth, k->stretch) * ceil_div(cols, k->width);
}

static int64_t most_excesses(const machine *m, int64_t depth, int64_t cols) {
    double quads = (double)ceil_div(depth, QUAD);
    double each =
        fmax(quads * EXCESSES_PER_VECTOR - EXCESSES_PER_SUM, quads * FEW_EXCESSES_PER_VECTOR);
    return min64((int64_t)(each * (double)ceil_div(cols, m->lanes)), UINT32_MAX);
}

int64_t excess_bytes(const machine *m, int64_t depth, int64_t cols) {
    int64_t lists = count_lists(&SIMD_PICK(split_kernels, m)->dot, depth, cols);
    return slot_part((int64_t)sizeof(excess_lists) + (lists + 1) * (int64_t)sizeof(uint32_t) +
                     most_excesses(m, depth, cols) * (int64_t)sizeof(excess));
}

static int excess_of(const int8_t *pair) {
    int sum = pair[0] + pair[1];
    return sum > LARGEST_PAIR ? sum - LARGEST_PAIR : sum < -LARGEST_PAIR ? sum + LARGEST_PAIR : 0;
}

/* A stretch of a panel. */
typedef struct piece {
    int8_t *data;
    int64_t quads, cols;
} piece;

static piece piece_of(const dot_kernels *k, int8_panels w, int64_t depth, int64_t cols,
                      int64_t list) {
    int64_t panels = ceil_div(cols, k->width), panel = list % panels;
    int64_t first = list / panels * k->stretch;
    return (piece){w.data + panel * w.stride + first * k->width,
                   ceil_div(min64(depth - first, k->stretch), QUAD),
                   min64(cols - panel * k->width, k->width)};
}

static int64_t count_excesses(piece p, int width) {
    int64_t count = 0;
    for (int64_t quad = 0; quad < p.quads; quad++, p.data += (int64_t)QUAD * width) {
        int found = 0;
        for (int64_t i = 0; i < p.cols * QUAD; i += 2)
            found += excess_of(p.data + i) != 0;
        count += found;
    }
    return count;
}

static void take_excesses(piece p, int width, excess *to) {
    for (int64_t column = 0; column < p.cols; column++) {
        const excess *first = to;
        for (int64_t pair = 0; pair < 2 * p.quads; pair++) {
            int8_t *terms = p.data + (pair / 2 * width + column) * QUAD + pair % 2 * 2;
            int weight = excess_of(terms);
            if (!weight)
                continue;
            *to = (excess){(int16_t)weight, (uint8_t)column, to > first ? -1 : 0, (uint16_t)pair};
            terms[0] = (int8_t)(terms[0] - weight), to++;
        }
    }
}

bool split_weights(const machine *m, int8_panels w, int64_t depth, int64_t cols, excess_lists *to) {
    const dot_kernels *k = &SIMD_PICK(split_kernels, m)->dot;
    int64_t lists = count_lists(k, depth, cols), total = 0;
    *to = (excess_lists){ceil_div(cols, k->width), 0};
    to->first[0] = 0;
    for (int64_t list = 0; list < lists; list++) {
        total += count_excesses(piece_of(k, w, depth, cols, list), k->width);
        if (total > most_excesses(m, depth, cols))
            return false;
        to->first[list + 1] = (uint32_t)total;
    }
    to->lists = lists;
    for (int64_t list = 0; list < lists; list++)
        if (to->first[list + 1] > to->first[list])
            take_excesses(piece_of(k, w, depth, cols, list), k->width,
                          excesses_of(to) + to->first[list]);
    return true;
}
