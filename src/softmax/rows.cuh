/* What softmax and its gradient share: how a team gets at its row.
 *
 *     |.....hhh|bbbbbbbb|bbbbbbbb|tt......|
 *
 * A contiguous row that does not start or end with a chunk is "ragged". Its body still moves in
 * chunks, and the first members of the team each take one element of its head and one of its tail.
 */
#ifndef OPS_SOFTMAX_ROWS_CUH
#define OPS_SOFTMAX_ROWS_CUH

#include "cuda/team.cuh"

extern "C" {
#include "softmax/softmax.h"
}

enum row_access { ELEMENTS, CHUNKS, RAGGED };
enum { HEAD, TAIL, ENDS };

template <int TENSORS>
struct softmax_rows {
    device_nest<TENSORS> rows;
    row_shape shape;
    int64_t stride[TENSORS]; /* along a row */
    bool ragged;

    softmax_rows() = default;
    softmax_rows(const launch *l) {
        const softmax_problem *p = (const softmax_problem *)l->problem;
        rows = p->rows, ragged = l->config->knob[0] == RAGGED;
        shape = {l->machine, p->along.size, llabs(p->along.stride[0]) > 1};
        memcpy(stride, p->along.stride, sizeof stride);
    }
};

/* A member's view of a row that starts at `start`. All positions count from the body. */
template <int N>
struct row_parts {
    int head = 0;
    int64_t body;
    int64_t at[ENDS] = {};
    bool has[ENDS] = {};

    DEVICE row_parts(const team &t, int64_t start, int64_t length, bool ragged) : body(length) {
        if (N == 1 || !ragged || length == 0)
            return;
        head = -start & (N - 1), body = (length - head) & -N;
        at[HEAD] = t.member - head, has[HEAD] = t.member < head;
        at[TAIL] = body + t.member, has[TAIL] = head + at[TAIL] < length;
    }

    template <typename T>
    DEVICE void load_ends(const T *row, float absent, float (&values)[ENDS]) const {
        UNROLLED_FOR (end, ENDS)
            values[end] = has[end] ? float(row[at[end]]) : absent;
    }
};

/* Offers the widest access to rows, for a call that moves all its `tensors` once. */
inline void offer_rows(const request *r, offers *to, int tensors) {
    const softmax_problem *p = (const softmax_problem *)r->problem;
    const int run = chunk_elements(p->dtype);
    bool alike = true; /* whether all tensors have their chunks at the same places of a row */
    for (int t = 0; t < tensors; t++) {
        alike = alike && p->along.stride[t] == 1 && r->alignment[t] >= CHUNK_BYTES;
        for (int i = 0; i < p->rows.rank; i++)
            alike = alike && (p->rows.loops[i].stride[t] - p->rows.loops[i].stride[0]) % run == 0;
    }
    /* The order of a ragged row's sum depends on its place in the batch. */
    const bool can_be_ragged =
        !r->reproducible && row_shape(r->machine, p->along.size, false).team.size >= run;
    const row_access access =
        !alike                                                                  ? ELEMENTS
        : p->along.size % run == 0 && steps_by_chunks(&p->rows, 0, 0, p->dtype) ? CHUNKS
        : can_be_ragged                                                         ? RAGGED
                                                                                : ELEMENTS;
    offer_streaming(r, to, access, (double)tensors * p->along.size * nest_size(&p->rows, 0),
                    p->dtype);
}

#endif
