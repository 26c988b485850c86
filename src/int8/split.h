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

/* Their `width` is that of dot_kernels, or 0 if the instruction set has no use for them. */
DOT_DECLARE(dot_kernels, split_kernels);

typedef struct excess {
    uint16_t term;  /* within its stretch */
    uint8_t column; /* within its panel */
    int8_t weight;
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

/* Adds what a strip owes to the lists from `list` on, one for each of its panels. */
void add_excesses(const dot_kernels *k, const excess_lists *all, int64_t list, const uint8_t *strip,
                  const strip_sums *sums);

#endif
