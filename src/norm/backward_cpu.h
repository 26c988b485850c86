/* What the CPU solvers and kernels of the norms' gradients share. */
#ifndef OPS_NORM_BACKWARD_CPU_H
#define OPS_NORM_BACKWARD_CPU_H

#include "core/cpu_sums.h"
#include "core/view.h"
#include "norm/backward_terms.h"

/* Part of a view: rows along one of its axes, whose elements lie along another. */
typedef struct dnorm_sheet {
    const dnorm_problem *problem;
    void *data[DNORM_TENSORS]; /* at the first element; null if absent */
    const int64_t *step, *row_step;
    int64_t length, rows;
    bool contiguous; /* is_contiguous_along() the rows */
    bool stream;     /* dx is stored past the caches */
} dnorm_sheet;

/* A sheet that starts at this place of the view. It has all but its sizes. */
dnorm_sheet sheet_at(const launch *l, const int64_t place[VIEW_AXES], int down, int along);

/* Arrays with a value for each channel of a sheet, and room to read a vector past it:
 *
 *     z = gain * (x - mean) + shift,    dx = gain * dz - offset - slope * (x - mean)
 */
typedef struct channel_terms {
    const float *mean, *gain, *shift, *offset, *slope;
    bool across; /* the channels are a sheet's elements, not its rows */
    /* Optional: where measuring leaves dz for applying, in rows of whole vectors. */
    float *kept;
    int64_t kept_row;
} channel_terms;

/* Arrays to which the sums of dz, and of dz * (x - mean) or dz * normal, are added. */
typedef struct column_sums {
    float *plain, *weighted;
} column_sums;

typedef struct channel_sheet {
    dnorm_sheet sheet;
    channel_terms terms;
} channel_sheet;

typedef struct dnorm_channel_kernels {
    /* Applies one sheet and measures another of the same length, a piece of each in turn. Either
     * may have no rows. Across the channels, it updates whole vectors of the sums. */
    void (*relay)(const channel_sheet *applied, const channel_sheet *measured, column_sums to);
} dnorm_channel_kernels;
SIMD_DECLARE(dnorm_channel_kernels, dnorm_channel_kernels);

/* The state of the term kernel. */
typedef struct dnorm_terms {
    const launch *launch;
    dnorm_term term;
    const float *table[TABLE_TERMS]; /* null for a term that the call lacks */
} dnorm_terms;

typedef struct dnorm_row_kernels {
    /* Puts a row's scale into the order in which chain_rows() takes its elements. */
    void (*arrange)(const dnorm_problem *p, float *scale);
    /* Each row is a group. `scale` and the sums, which are zeros or null, are in whole vectors. */
    void (*chain_rows)(const dnorm_sheet *s, const float *scale, column_sums to);
    term_kernel terms;
} dnorm_row_kernels;
SIMD_DECLARE(dnorm_row_kernels, dnorm_row_kernels);

enum { DNORM_KNOB_STREAM };

/* Offers a configuration with either kind of stores. */
void offer_dnorm_stores(const request *r, offers *to, config c);

/* Stores these elements of dshift and dscale, which lie along an axis of the view, as the totals
 * of so many `parts` of sums that lie `pitch` apart. */
void store_parameter_gradients(const launch *l, int axis, range columns, column_sums first,
                               int64_t parts, int64_t pitch);

extern const solver dnorm_channels;

#endif
