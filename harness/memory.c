#include "harness/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A multiple of every alignment that a device asks for. */
enum { BAND_BYTES = 4096, POISON = 0xff };

static bool surround_with_bands(block *b, size_t offset) {
    block whole;
    if (!block_create(&whole, b->context, PLACE_ON_DEVICE, b->bytes + 2 * (size_t)BAND_BYTES,
                      offset))
        return false;
    b->allocation = whole.allocation;
    b->start = whole.start + BAND_BYTES;
    return block_poison(&whole);
}

static bool map_between_guards(block *b) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (b->bytes + page - 1) / page * page;
    char *map = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED)
        return false;
    b->allocation = map;
    b->allocated_bytes = usable + 2 * page;
    b->start = map + page + (b->placement == PLACE_BEFORE_GUARD ? usable - b->bytes : 0);
    return usable == 0 || mprotect(map + page, usable, PROT_READ | PROT_WRITE) == 0;
}

bool block_create(block *b, ops_context *context, placement where, size_t bytes, size_t offset) {
    *b = (block){.bytes = bytes, .placement = where, .context = context};
    if (where == PLACE_BEFORE_GUARD || where == PLACE_AFTER_GUARD)
        return map_between_guards(b) || FAILED("cannot map %zu bytes", bytes);
    if (where == PLACE_IN_BANDS)
        return surround_with_bands(b, offset);
    if (where == PLACE_ON_HOST)
        b->allocation = malloc(bytes + offset + 1);
    else if (!succeeded(context, ops_malloc(context, bytes + offset, &b->allocation)))
        return false;
    if (!b->allocation)
        return FAILED("cannot allocate %zu bytes", bytes);
    b->start = (char *)b->allocation + offset;
    return true;
}

void block_destroy(block *b) {
    if (b->allocated_bytes)
        munmap(b->allocation, b->allocated_bytes);
    else if (b->placement == PLACE_ON_HOST)
        free(b->allocation);
    else
        ops_free(b->context, b->allocation);
    *b = (block){0};
}

bool block_poison(const block *b) {
    if (b->placement != PLACE_ON_DEVICE && b->placement != PLACE_IN_BANDS) {
        memset(b->start, POISON, b->bytes);
        return true;
    }
    /* The first bytes come from the host, and then double within the device. */
    char first[4096];
    memset(first, POISON, sizeof first);
    size_t done = b->bytes < sizeof first ? b->bytes : sizeof first;
    ops_status status = ops_memcpy(b->context, b->start, first, done);
    for (; status == OPS_OK && done < b->bytes; done *= 2)
        status = ops_memcpy(b->context, b->start + done, b->start,
                            b->bytes - done < done ? b->bytes - done : done);
    return succeeded(b->context, status) && succeeded(b->context, ops_synchronize(b->context));
}

bool block_find_stray_write(const block *b, bool *found, ptrdiff_t *at) {
    *found = false;
    if (b->placement != PLACE_IN_BANDS)
        return true;
    unsigned char low[BAND_BYTES], high[BAND_BYTES];
    if (!succeeded(b->context, ops_memcpy(b->context, low, b->start - BAND_BYTES, BAND_BYTES)) ||
        !succeeded(b->context, ops_memcpy(b->context, high, b->start + b->bytes, BAND_BYTES)) ||
        !succeeded(b->context, ops_synchronize(b->context)))
        return false;
    for (ptrdiff_t i = 0; i < BAND_BYTES && !*found; i++) {
        *found = high[i] != POISON || low[BAND_BYTES - 1 - i] != POISON;
        *at = high[i] != POISON ? (ptrdiff_t)b->bytes + i : -1 - i;
    }
    return true;
}
