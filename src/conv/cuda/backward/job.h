/* The weight gradient on a GPU. An engine forms the sums of a job; around it lie the steps that all
 * engines share:
 *
 *     copies of the factors  ->  engine, over splits of the pixels  ->  adding the splits  ->  dw
 */
#ifndef OPS_CONV_CUDA_BACKWARD_JOB_H
#define OPS_CONV_CUDA_BACKWARD_JOB_H

#include "conv/backward/backward.h"
#include "cuda/runtime.h"

enum { PLAIN, WINDOWED, FACTORS };
enum { ACCESS_BYTES = 16 }; /* the widest access, and the alignment that copy engines need */

/* Where sums go: a gradient, or f32 partial sums in the order [split][group][f][tap][c]. */
typedef struct destination {
    void *data;
    ops_dtype dtype;
    bool accumulate;
    filter_strides strides;
    int64_t split_stride;
} destination;

/* As a weights_problem. The bias gradient is a job whose windowed factor is all ones. */
typedef struct weights_job {
    int64_t batch, groups, pixels, taps;
    gradient_factor factor[FACTORS];
    const void *data[FACTORS];
    bool aligned[FACTORS]; /* `data` is, to ACCESS_BYTES */
    bool of_bias;
    ops_dtype dtype;
    destination to;
    int64_t splits;
} weights_job;

static inline int64_t job_sums(const weights_job *job) {
    return job->groups * job->factor[PLAIN].channels * job->taps * job->factor[WINDOWED].channels;
}

static inline int access_elements(const weights_job *job) {
    return ACCESS_BYTES / dtypes[job->dtype].bytes;
}

/* Whether each pixel's channels are contiguous, from a multiple of ACCESS_BYTES on. */
bool has_aligned_pixels(const weights_job *job, int which);

/* The one stride from each pixel of a factor to the next, within an image or across all. 0 if there
 * is none. */
int64_t pixel_stride(const weights_job *job, int which, bool across_images);

/* The time to read both factors once. */
double job_memory_seconds(const machine *m, const weights_job *job);

/* The first three are an engine's own. */
enum { JOB_KNOB_SPLITS = 3, JOB_KNOB_COPIES };

/* What an engine proposes to. */
typedef struct job_offers job_offers;

/* Proposes a tiling with `blocks` blocks in each split and `steps` steps in the whole sum, of which
 * the GPU holds `resident` at once. */
typedef struct job_tiling {
    int64_t knob[JOB_KNOB_SPLITS];
    int64_t blocks, steps, resident;
} job_tiling;
void offer_job_tiling(job_offers *to, const job_tiling *tiling);

typedef struct job_engine {
    const char *(*refuse)(const request *r, const weights_job *job);
    /* Whether it reads a factor at full speed. Null if no copy would help it. */
    bool (*reads)(const weights_job *job, int which);
    bool gathers; /* it reads any other factor too, slowly */
    bool rounds_f32;
    void (*propose)(const machine *m, const weights_job *job, job_offers *to);
    /* Infinite for a split that it cannot run. */
    double (*seconds)(const machine *m, const weights_job *job, const job_tiling *tiling);
    ops_status (*run)(const launch *l, const weights_job *job, const int64_t *knob);
    bool transposes_f32; /* it wants the pixels of an f32 plain factor contiguous, not the channels
                          */
} job_engine;

extern const job_engine wgmma_job_engine, mma_job_engine, fma_job_engine, narrow_job_engine,
    patches_job_engine, depthwise_job_engine;

/* The narrow engine's one tiling, which also serves the bias. */
job_tiling narrow_tiling(const machine *m, const weights_job *job);

/* Copies the windowed factor so that a pixel of `to` holds all that a row of the filter meets:
 * to[image, depth, height, output, (tap, c)], padded with zeros to ACCESS_BYTES. */
ops_status unfold_rows(const launch *l, const weights_job *job, void *to);

/* Adds up the splits of `parts` in a fixed order, into the destination of `whole`. */
ops_status add_splits(const launch *l, const weights_job *whole, const weights_job *parts);

#endif
