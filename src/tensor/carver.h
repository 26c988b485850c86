/* Cutting a worker's slot into arrays. Without memory, the same code measures the slot. */
#ifndef OPS_TENSOR_CARVER_H
#define OPS_TENSOR_CARVER_H

#include "core/parallel.h"

typedef struct carver {
    char *memory;
    int64_t used;
} carver;

/* Tells the compiler and the analyzer that this memory exists, so nothing cut from it is null. */
static inline char *present(void *memory) {
    if (!memory)
        __builtin_unreachable();
    return memory;
}

static inline void *carve_bytes(carver *c, int64_t bytes) {
    char *taken = c->memory ? c->memory + c->used : NULL;
    c->used += slot_part(bytes);
    return taken;
}

#define CARVE(carver, type, count) ((type *)carve_bytes(carver, (count) * (int64_t)sizeof(type)))

#endif
