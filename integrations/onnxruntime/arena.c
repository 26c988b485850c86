/* Buffers share the arena's memory when their lives do not meet. The largest is placed first, and
 * each at the lowest offset that is free throughout its life. */
#include "plan.h"

#include <stdlib.h>

static int oldest_first(const void *a, const void *b) {
    return (*(buffer *const *)a)->first - (*(buffer *const *)b)->first;
}

static int largest_first(const void *a, const void *b) {
    int64_t left = (*(buffer *const *)a)->bytes, right = (*(buffer *const *)b)->bytes;
    return left == right ? oldest_first(a, b) : left < right ? 1 : -1;
}

/* A buffer that takes its donor's place only lengthens the donor's life. Returns how many others
 * remain in the list. */
static int merge_with_donors(buffer **list, int count) {
    int kept = 0;
    qsort(list, (size_t)count, sizeof(buffer *), oldest_first);
    for (int i = 0; i < count; i++) {
        buffer *b = list[i], *donor = b->donor && b->donor->donor ? b->donor->donor : b->donor;
        if (donor && donor->in_arena && donor->last == b->first)
            b->donor = donor, donor->last = b->last;
        else
            b->donor = NULL, list[kept++] = b;
    }
    return kept;
}

static int64_t end_of(const buffer *b) {
    return b->offset + ceil_div(b->bytes, ALIGNMENT) * ALIGNMENT;
}

/* Places list[count], and moves it so that the list stays in the order of offsets. */
static void place(buffer **list, int count) {
    buffer *b = list[count];
    for (int i = 0; i < count && list[i]->offset < end_of(b); i++)
        if (list[i]->first <= b->last && b->first <= list[i]->last)
            b->offset = max64(b->offset, end_of(list[i]));
    for (; count > 0 && list[count - 1]->offset > b->offset; count--)
        list[count] = list[count - 1];
    list[count] = b;
}

void place_buffers(plan *made) {
    int count = 0;
    for (const buffer *b = made->buffers; b; b = b->next)
        count += b->in_arena;
    buffer **list = NEW(&made->memory, buffer *, count), **end = list;
    for (buffer *b = made->buffers; b; b = b->next)
        if (b->in_arena)
            *end++ = b;
        else
            b->donor = NULL;

    count = merge_with_donors(list, count);
    qsort(list, (size_t)count, sizeof(buffer *), largest_first);
    for (int i = 0; i < count; i++)
        place(list, i);
    for (buffer *b = made->buffers; b; b = b->next) {
        if (b->donor)
            b->offset = b->donor->offset;
        if (b->in_arena)
            made->arena_bytes = max64(made->arena_bytes, end_of(b));
    }
}
