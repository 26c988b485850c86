/* sgemm and sgemv with the C and the Fortran interface of BLAS, for 32-bit integers. */
#include "multiply.h"

#include <stdio.h>
#include <string.h>

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102 };
enum { NO_TRANS = 111, TRANS = 112, CONJ_TRANS = 113 };

/* The positions of the C functions' arguments. Fortran's lack the layout, and are one lower. */
enum { LAYOUT = 1 };
enum { GEMM_TRANS_A = 2, GEMM_TRANS_B, GEMM_M, GEMM_N, GEMM_K };
enum { GEMM_LDA = 9, GEMM_LDB = 11, GEMM_C = 13, GEMM_LDC };
enum { GEMV_TRANS = 2, GEMV_M, GEMV_N, GEMV_LDA = 7, GEMV_INC_X = 9, GEMV_Y = 11, GEMV_INC_Y };

OPS_API void cblas_sgemm(int layout, int trans_a, int trans_b, int m, int n, int k, float alpha,
                         const float *a, int lda, const float *b, int ldb, float beta, float *c,
                         int ldc);
OPS_API void cblas_sgemv(int layout, int trans, int m, int n, float alpha, const float *a, int lda,
                         const float *x, int inc_x, float beta, float *y, int inc_y);
OPS_API void sgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n,
                    const int *k, const float *alpha, const float *a, const int *lda,
                    const float *b, const int *ldb, const float *beta, float *c, const int *ldc);
OPS_API void sgemv_(const char *trans, const int *m, const int *n, const float *alpha,
                    const float *a, const int *lda, const float *x, const int *inc_x,
                    const float *beta, float *y, const int *inc_y);

/* The error handlers of the program or of its BLAS, if there are any. */
__attribute__((weak)) void xerbla_(const char *routine, const int *position, size_t length);
__attribute__((weak)) void cblas_xerbla(int position, const char *routine, const char *form, ...);
/* While this is set, netlib's C handlers expect the positions of the transposed problem. */
__attribute__((weak)) extern int RowMajorStrg;

/* A matrix argument, which has `rows` and `cols` after `trans` is applied. */
typedef struct matrix {
    const float *data;
    int layout, trans, rows, cols, leading;
} matrix;

static bool is_layout(int layout) {
    return layout == ROW_MAJOR || layout == COLUMN_MAJOR;
}

static bool is_trans(int trans) {
    return trans == NO_TRANS || trans == TRANS || trans == CONJ_TRANS;
}

static bool has_dense_rows(matrix x) {
    return (x.layout == ROW_MAJOR) == (x.trans == NO_TRANS);
}

static bool fits(matrix x) {
    return x.leading >= 1 && x.leading >= (has_dense_rows(x) ? x.cols : x.rows);
}

static ops_tensor tensor_of(matrix x) {
    ops_tensor tensor = ops_tensor_matrix(OPS_F32, x.data, x.rows, x.cols);
    tensor.strides[0] = has_dense_rows(x) ? x.leading : 1;
    tensor.strides[1] = has_dense_rows(x) ? 1 : x.leading;
    return tensor;
}

/* With a negative increment, the last element comes first in memory. */
static ops_tensor column_of(const float *data, int64_t length, int64_t increment) {
    ops_tensor tensor = ops_tensor_matrix(OPS_F32, data, length, 1);
    tensor.strides[0] = increment;
    if (increment < 0)
        tensor.data = (float *)tensor.data - (length - 1) * increment;
    return tensor;
}

/* gemm() and gemv() return the position of the first illegal argument, or 0. */
static int gemm(float alpha, matrix a, matrix b, float beta, matrix c) {
    return !is_layout(c.layout)                                               ? LAYOUT
           : !is_trans(a.trans)                                               ? GEMM_TRANS_A
           : !is_trans(b.trans)                                               ? GEMM_TRANS_B
           : c.rows < 0                                                       ? GEMM_M
           : c.cols < 0                                                       ? GEMM_N
           : a.cols < 0                                                       ? GEMM_K
           : !fits(a)                                                         ? GEMM_LDA
           : !fits(b)                                                         ? GEMM_LDB
           : !fits(c)                                                         ? GEMM_LDC
           : !multiply(alpha, tensor_of(a), tensor_of(b), beta, tensor_of(c)) ? GEMM_C
                                                                              : 0;
}

/* `a` is m x n as it is stored, and `trans` is still to be applied. */
static int gemv(int trans, float alpha, matrix a, const float *x, int inc_x, float beta, float *y,
                int inc_y) {
    int illegal = !is_layout(a.layout) ? LAYOUT
                  : !is_trans(trans)   ? GEMV_TRANS
                  : a.rows < 0         ? GEMV_M
                  : a.cols < 0         ? GEMV_N
                  : !fits(a)           ? GEMV_LDA
                  : inc_x == 0         ? GEMV_INC_X
                  : inc_y == 0         ? GEMV_INC_Y
                                       : 0;
    /* Unlike gemm, gemv leaves its output unscaled after an empty sum. */
    if (illegal || a.rows == 0 || a.cols == 0)
        return illegal;
    ops_tensor factor = trans == NO_TRANS ? tensor_of(a) : ops_tensor_transposed(tensor_of(a));
    ops_tensor from = column_of(x, factor.shape[1], inc_x),
               to = column_of(y, factor.shape[0], inc_y);
    return multiply(alpha, factor, from, beta, to) ? 0 : GEMV_Y;
}

static void report_to_c(const char *routine, int position) {
    if (cblas_xerbla)
        cblas_xerbla(position, routine, "");
    else
        fprintf(stderr, "Parameter %d to routine %s was incorrect\n", position, routine);
}

static void report_to_fortran(const char *routine, int c_position) {
    int position = c_position - LAYOUT;
    if (xerbla_)
        xerbla_(routine, &position, strlen(routine));
    else
        fprintf(stderr, " ** On entry to %s parameter number %2d had an illegal value\n", routine,
                position);
}

/* A position as the C handler expects it, given two arguments that transposing exchanges. */
static int as_expected(int position, int first, int second) {
    if (!&RowMajorStrg || !RowMajorStrg)
        return position;
    return position == first ? second : position == second ? first : position;
}

void cblas_sgemm(int layout, int trans_a, int trans_b, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    int illegal = gemm(alpha, (matrix){a, layout, trans_a, m, k, lda},
                       (matrix){b, layout, trans_b, k, n, ldb}, beta,
                       (matrix){c, layout, NO_TRANS, m, n, ldc});
    if (illegal)
        report_to_c("cblas_sgemm",
                    as_expected(as_expected(illegal, GEMM_M, GEMM_N), GEMM_LDA, GEMM_LDB));
}

void cblas_sgemv(int layout, int trans, int m, int n, float alpha, const float *a, int lda,
                 const float *x, int inc_x, float beta, float *y, int inc_y) {
    int illegal =
        gemv(trans, alpha, (matrix){a, layout, NO_TRANS, m, n, lda}, x, inc_x, beta, y, inc_y);
    if (illegal)
        report_to_c("cblas_sgemv", as_expected(illegal, GEMV_M, GEMV_N));
}

static int trans_of(const char *letter) {
    switch (*letter) {
    case 'N':
    case 'n': return NO_TRANS;
    case 'T':
    case 't': return TRANS;
    case 'C':
    case 'c': return CONJ_TRANS;
    default: return 0;
    }
}

void sgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
            const float *beta, float *c, const int *ldc) {
    int illegal = gemm(*alpha, (matrix){a, COLUMN_MAJOR, trans_of(trans_a), *m, *k, *lda},
                       (matrix){b, COLUMN_MAJOR, trans_of(trans_b), *k, *n, *ldb}, *beta,
                       (matrix){c, COLUMN_MAJOR, NO_TRANS, *m, *n, *ldc});
    if (illegal)
        report_to_fortran("SGEMM ", illegal);
}

void sgemv_(const char *trans, const int *m, const int *n, const float *alpha, const float *a,
            const int *lda, const float *x, const int *inc_x, const float *beta, float *y,
            const int *inc_y) {
    int illegal = gemv(trans_of(trans), *alpha, (matrix){a, COLUMN_MAJOR, NO_TRANS, *m, *n, *lda},
                       x, *inc_x, *beta, y, *inc_y);
    if (illegal)
        report_to_fortran("SGEMV ", illegal);
}
