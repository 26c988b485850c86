/* The sum of products that GEMM and convolution both become on a GPU:
 *
 *     y[batch, row, col] = epilogue(sum over tap, c of x[batch, row @ tap, c] * w[batch, col, tap,
 * c])
 *
 * In a GEMM there is one tap. In a convolution a batch is a group, a row is an output pixel, and
 * row @ tap is the input pixel that the tap meets. */
#ifndef OPS_GEMM_CUDA_PRODUCT_H
#define OPS_GEMM_CUDA_PRODUCT_H

#include "cuda/runtime.h"
#include "gemm/gemm.h"

enum {
    CHUNK_BYTES = 16, /* the widest access, and the alignment that copy engines need */
    STEP_BYTES = 128, /* the depth of a tile in shared memory */
    STEP_CHUNKS = STEP_BYTES / CHUNK_BYTES,
    WINDOW_AXES = 3, /* depth, height and width */
    IMAGE_AXIS = WINDOW_AXES
};

/* Output i and tap t meet input i * stride + t * dilation - pad. */
typedef struct window_axis {
    int64_t in, out, taps, stride, dilation, pad;
} window_axis;

/* One operand; strides are in elements. The rows of w are the columns of y. */
typedef struct gpu_matrix {
    void *data;
    int64_t start; /* the offset of the first element */
    int64_t row, col, batch[MAX_BATCH_AXES];
    int64_t pixel[WINDOW_AXES + 1]; /* for w: from tap to tap */
    bool by_pixel;                  /* rows are found by `pixel`, since no one stride fits */
    bool aligned;                   /* `data` is, to CHUNK_BYTES */
} gpu_matrix;

/* See zero_points.h. A table that is not needed is null. */
typedef struct zero_point_sums {
    uint32_t *of_w;   /* [batch][border][column], with `line` columns */
    uint32_t *border; /* [row] */
    uint32_t *of_x;   /* [batch][row] */
    int64_t borders, line;
} zero_point_sums;

/* Among the products of one call, which write different outputs. If the first admits the next
 * kernel only once it has awaited the earlier ones, the others need wait for nothing until they
 * end. */
typedef enum product_turn { TURN_ALONE, TURN_FIRST, TURN_LATER } product_turn;

typedef struct gpu_product {
    int64_t m, n, channels; /* without channels or taps the sum is empty */
    int64_t batches, batch_shape[MAX_BATCH_AXES];
    int batch_axes;
    product_turn turn;
    int64_t images;
    window_axis window[WINDOW_AXES];
    struct epilogue epilogue;
    /* A split sum is this many products, each over a part of the depth and with its own y. */
    int64_t splits, split_stride;
    zero_point_sums sums;
    gpu_matrix operand[QUANTIZED_OPERANDS];
} gpu_product;

static inline int64_t product_taps(const gpu_product *p) {
    return p->window[0].taps * p->window[1].taps * p->window[2].taps;
}

static inline int element_bytes(const gpu_product *p, int operand) {
    return dtypes[p->epilogue.dtype[operand]].bytes;
}

static inline bool is_quantized(const gpu_product *p) {
    return element_bytes(p, PRODUCT_X) == 1;
}

/* The elements of a factor in CHUNK_BYTES. */
static inline int chunk_elements(const gpu_product *p) {
    return CHUNK_BYTES / element_bytes(p, PRODUCT_X);
}

/* Whether each row of an operand is contiguous and starts at a multiple of CHUNK_BYTES. */
bool has_aligned_rows(const gpu_product *p, int operand);

/* Whether rows also start on the lines of L2, which TMA reads up to twice as fast. */
bool has_rows_on_lines(const gpu_product *p, int operand);

/* Like has_aligned_rows(), for each column. */
bool has_aligned_columns(const gpu_product *p, int operand);

/* Which code finishes a tile. The three after the general one need alpha 1, rows of y one stride
 * apart, and no more than a bias for each column and a residual that is laid out like y. */
typedef enum ending {
    ENDING_GENERAL,
    ENDING_CLAMPED,    /* y has the factors' 16-bit type, and the last step is a clamp... */
    ENDING_ACTIVATED,  /* ...or is not */
    ENDING_F32,        /* y is f32, in aligned pairs, and the last step is a clamp */
    ENDING_TRANSPOSED, /* the transpose of that, for f32 factors and with no residual */
    ENDING_QUANTIZED   /* of any int8 or FP8 product */
} ending;
ending choose_ending(const gpu_product *p);

/* What plain_quantized.cuh needs: of the epilogue, and for a y of 8 bits. */
bool has_plain_quantized_terms(const gpu_product *p);
bool stores_byte_rows(const gpu_product *p);

/* The product whose x is p's w, and whose y is the transpose of p's, if nothing is by_pixel. */
bool can_transpose(const gpu_product *p);
gpu_product transposed_product(const gpu_product *p);

/* Whether there is a bias, and all rows share it. */
bool has_column_bias(const gpu_product *p);

/* The least and greatest offset that batches, for w taps, and for y splits add to an operand's
 * `data`. */
void slab_range(const gpu_product *p, int operand, int64_t *least, int64_t *greatest);

/* Whether w is too large to be worth keeping in L2 for a later call, and no batches share it. */
bool has_large_weights(const machine *m, const gpu_product *p);

/* The bytes that a product must move to and from device memory. */
double product_bytes(const gpu_product *p);

/* Copies a tensor to one whose last axis is contiguous and padded with zeros to CHUNK_BYTES. */
typedef struct aligning_copy {
    int element_bytes, rank; /* the rank is at least 2 */
    int64_t shape[OPS_MAX_RANK], from[OPS_MAX_RANK], to[OPS_MAX_RANK];
    bool on_lines; /* rows of more than a chunk start at multiples of STEP_BYTES */
} aligning_copy;

/* The elements from one row of such a copy to the next. */
int64_t padded_length(int64_t length, int element_bytes, bool on_lines);

/* Fills in `to`, row-major and 0 along an axis of size 1. Returns the bytes of the result. */
int64_t lay_out_copy(aligning_copy *c);
ops_status run_aligning_copy(const launch *l, const aligning_copy *c, const void *from, void *to);

/* Adds up the y's of `parts`, a split form of `whole`, and applies the epilogue. */
ops_status finish_split_sums(const launch *l, const gpu_product *whole, const gpu_product *parts);
ops_status finish_split_quantized_sums(const launch *l, const gpu_product *whole,
                                       const gpu_product *parts);

#endif
