/* Blocks of memory for tensors: on a device, or on the host beside an inaccessible page. */
#ifndef OPS_HARNESS_MEMORY_H
#define OPS_HARNESS_MEMORY_H

#include "harness/message.h"

typedef enum placement {
    PLACE_ON_DEVICE,    /* from ops_malloc() */
    PLACE_IN_BANDS,     /* from ops_malloc(), between two guard bands of poison */
    PLACE_ON_HOST,      /* from malloc() */
    PLACE_BEFORE_GUARD, /* on the host, ending where an inaccessible page starts */
    PLACE_AFTER_GUARD   /* on the host, starting where one ends */
} placement;

typedef struct block {
    char *start;
    size_t bytes;
    placement placement;
    ops_context *context;
    void *allocation;
    size_t allocated_bytes;
} block;

/* `start` lies `offset` bytes past an aligned address, unless a guard page fixes it. */
bool block_create(block *b, ops_context *context, placement where, size_t bytes, size_t offset);
void block_destroy(block *b);

/* Sets every byte to 0xff, which is a NaN in every float type. */
bool block_poison(const block *b);

/* Finds the changed byte of the guard bands that is nearest to the block. *at counts from the
 * block's start. False if the bands cannot be read. */
bool block_find_stray_write(const block *b, bool *found, ptrdiff_t *at);

#endif
