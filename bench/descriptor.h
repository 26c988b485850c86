/* oneDNN's problem descriptors, which benchdnn reads and the verbose log writes. */
#ifndef OPS_BENCH_DESCRIPTOR_H
#define OPS_BENCH_DESCRIPTOR_H

#include "bench/foreign.h"

enum { IN, OUT, KERNEL, STRIDE, PAD, DILATION, AXIS_KEYS };
enum { GROUPS, BATCH, IN_CHANNELS, OUT_CHANNELS, PLAIN_KEYS };

#define ABSENT INT64_MIN

/* "g2mb1ic8oc8_ih5oh5kh3ph1_n"name*4"" */
typedef struct descriptor {
    int64_t plain[PLAIN_KEYS];
    int64_t axis[AXIS_KEYS][OPS_MAX_SPATIAL]; /* d, h, w */
    const char *name;                         /* or null */
} descriptor;

bool parse_descriptor(const char *text, descriptor *d);

/* Starts the line of a "conv" or a "pool" with its sizes, filling in what was left out. */
bool put_window(translation *t, const char *operator_name, descriptor d, bool transposed);

typedef struct dims {
    int rank;
    int64_t at[OPS_MAX_RANK];
} dims;

/* Reads "2x3x4", and passes it. */
bool take_dims(const char **text, dims *d);

/* Starts a GEMM's line from "BxMxK:BxKxN", and gives the shapes of a, b and y, and the name. */
bool put_matmul(translation *t, const char *text, dims shapes[3], const char **name);

/* Adds a descriptor's name, if any, and the count that ends it. */
void put_name(translation *t, const char *name);

#endif
