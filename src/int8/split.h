/* Split weights, for x86 CPUs without VNNI.
 *
 * vpmaddubsw multiplies bytes and adds neighbouring products, in three quarters of the time that
 * widening them takes, but it saturates 16 bits. No input can make it do so if the two weights add
 * up to at most 128 in magnitude. In a trained layer nearly all pairs do, since few weights come
 * near the largest of their channel. So each other pair gives up its excess to a list, which is
 * multiplied apart. Weights with too long a list are not split. */
#ifndef OPS_INT8_SPLIT_H
#define OPS_INT8_SPLIT_H

#include "int8/dot.h"

/* A list is in the order of the columns. The kernel loads the first four bytes as one word. */
typedef struct excess {
    int16_t weight;
    uint8_t column;   /* within its panel */
    int8_t continues; /* -1 if the one before has this column too, and else 0 */
    uint16_t pair;    /* within its stretch; the excess is the first term's */
} excess;

/* It follows the panels of a matrix. Where the list of each panel and stretch starts is
 * first[stretch * panels + panel]; one more entry ends the last, and the excesses come after. */
typedef struct excess_lists {
    int64_t panels, lists; /* `lists` is 0 if the weights are not split */
    uint32_t first[];
} excess_lists;

int64_t excess_bytes(const machine *m, int64_t depth, int64_t cols);

/* Splits panels that split_kernels have packed. If that would not pay it changes nothing in them,
 * and is false. */
bool split_weights(const machine *m, int8_panels w, int64_t depth, int64_t cols, excess_lists *to);

/* The lists of neighbouring panels, for one stretch. */
typedef struct excess_span {
    const uint32_t *first;
    const excess *all;
} excess_span;

static inline excess *excesses_of(const excess_lists *lists) {
    return (excess *)(lists->first + lists->lists + 1);
}

/* Zeros if the instruction set has no use for them. */
typedef struct split_kernels {
    dot_kernels dot; /* with the usual width */
    /* Adds what a strip owes to the excesses. It may change all STRIP_ROWS rows of a layer. */
    void (*add_excesses)(excess_span span, const void *strip, int64_t depth,
                         const strip_sums *sums);
} split_kernels;
DOT_DECLARE(split_kernels, split_kernels);

#endif
