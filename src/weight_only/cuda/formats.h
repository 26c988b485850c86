/* Narrow weights on a GPU. Kernels know them only by a problem's types and strides, so a packed or
 * an expanded form is another problem. Packed, each matrix of b is in three arrays:
 *
 *     scales        groups x padded n, in their own type; f32 ones if there are none
 *     zero points   groups x padded n, in packed_zero_type()
 *     values        n x padded k, in b's type
 *
 * The first two are the tables. Where b's columns are already aligned, only those need making. */
#ifndef OPS_WEIGHT_ONLY_CUDA_FORMATS_H
#define OPS_WEIGHT_ONLY_CUDA_FORMATS_H

#include "cuda/runtime.h"
#include "weight_only/weight_only.h"

enum {
    TABLE_COLUMNS = 64, /* n is padded to a multiple: the width of a block */
    SLICE_DEPTH = 32    /* and k to this: 16 bytes of the narrowest type */
};

/* The variants of the layout. */
enum { TABLES_AND_VALUES, TABLES_ONLY };
extern const weight_layout weight_columns;

/* A problem with the data pointers of its operands. */
typedef struct bound_gemm {
    gemm_problem p;
    void *data[QUANTIZED_OPERANDS];
} bound_gemm;

/* The launch's problem, with the weights in the format of its configuration. */
bound_gemm bind_weights(const launch *l);

/* A configuration that reads the packed form, or with `may_read_plain`, for weights that are not
 * constant, the caller's own. */
config reading_weights(const request *r, bool may_read_plain);

/* The bytes of the weights, as they are packed. */
double weight_bytes(const gemm_problem *p);

/* Gives an operand one dense matrix of `lines` lines for each of b's, and returns their bytes. */
int64_t lay_out_matrices(gemm_problem *p, int operand, int64_t lines, int64_t line_length);

/* The bytes of a copy of `a` with aligned rows; and making it, for a product that then reads it. */
int64_t aligned_x_bytes(const gemm_problem *p);
ops_status align_x(const launch *l, bound_gemm *g, void *to);

/* Kernels over the matrices of b. Each copies from one form of the problem to another. */
ops_status copy_tables(const launch *l, const bound_gemm *from, const bound_gemm *to);
ops_status copy_weights(const launch *l, const bound_gemm *from, const bound_gemm *to,
                        bool dequantize);

/* Why the weights may not be rounded to a's type, or null. */
const char *refuse_rounding_weights(const request *r);

extern const solver gemm_narrow_mma, gemm_narrow_wgmma, gemm_narrow_fma;

#endif
