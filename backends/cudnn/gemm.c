/* GEMM through cuBLASLt. Its matrices are column-major, so it computes y' = b' a'. */
#include "peer.h"

#include <ops/gemm.h>

#include <stdio.h>

enum { OPERAND_ALIGNMENT = 256 };

/* The accuracy of the fused GELU, whose tanh is the hardware's approximation. */
enum { GELU_BITS = 15 };

/* Tensor cores truncate a part of an FP8 sum to 14 bits, before it is added in f32. */
enum { FP8_SUM_BITS = 13 };

/* The operands in cuBLASLt's order. */
enum { FIRST, SECOND, ADDEND, RESULT, MATRICES };

typedef struct gemm_step {
    step step;
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t layouts[MATRICES];
    cublasLtMatmulAlgo_t algorithm;
} gemm_step;

static const ops_tensor *addend_of(const ops_gemm_args *args) {
    return args->residual ? args->residual : args->y;
}

static bool configure(const peer *p, gemm_step *g, cublasLtMatmulDescAttributes_t name,
                      const void *value, size_t bytes) {
    return blas_ok(p, cublasLtMatmulDescSetAttribute(&g->product, name, value, bytes));
}

static bool bind(const peer *p, gemm_step *g, cublasLtMatmulDescAttributes_t name,
                 const ops_tensor *t) {
    return !t || configure(p, g, name, &t->data, sizeof t->data);
}

static bool bind_vectors(const peer *p, gemm_step *g, const ops_gemm_args *args) {
    return bind(p, g, CUBLASLT_MATMUL_DESC_BIAS_POINTER, args->bias) &&
           (args->a->dtype != OPS_F8_E4M3 ||
            (bind(p, g, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args->scale) &&
             bind(p, g, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args->a_scale)));
}

static bool run_gemm(const step *self, const peer *p, const void *untyped) {
    static const int32_t one = 1;
    const ops_gemm_args *args = untyped;
    gemm_step g = *(const gemm_step *)self;
    float beta = args->residual ? 1 : args->beta; /* for an s32 y it is 0, in either type */
    const void *alpha = args->y->dtype == OPS_S32 ? (const void *)&one : &args->alpha;
    return bind_vectors(p, &g, args) &&
           blas_ok(p,
                   cublasLtMatmul(p->blas, &g.product, alpha, args->b->data, &g.layouts[FIRST],
                                  args->a->data, &g.layouts[SECOND], &beta, addend_of(args)->data,
                                  &g.layouts[ADDEND], args->y->data, &g.layouts[RESULT],
                                  &g.algorithm, p->workspace, WORKSPACE_BYTES, p->session->stream));
}

static bool find_type(ops_dtype dtype, cudaDataType_t *type) {
    switch (dtype) {
    case OPS_F32: *type = CUDA_R_32F; return true;
    case OPS_F16: *type = CUDA_R_16F; return true;
    case OPS_BF16: *type = CUDA_R_16BF; return true;
    case OPS_S8: *type = CUDA_R_8I; return true;
    case OPS_S32: *type = CUDA_R_32I; return true;
    case OPS_F8_E4M3: *type = CUDA_R_8F_E4M3; return true;
    default: return false;
    }
}

static bool is_row_major(const ops_tensor *t) {
    return t->strides[t->rank - 1] == 1 &&
           (t->shape[t->rank - 2] == 1 || t->strides[t->rank - 2] >= t->shape[t->rank - 1]);
}

/* The one stride that steps through y's batch in this operand, if there is one. */
static bool find_batch(const ops_tensor *t, const ops_tensor *y, int32_t *count, int64_t *stride) {
    *count = 1, *stride = 0;
    for (int back = 3; back <= y->rank; back++) {
        int axis = t->rank - back;
        int64_t size = y->shape[y->rank - back];
        int64_t own = axis >= 0 && t->shape[axis] > 1 ? t->strides[axis] : 0;
        if (own < 0) /* cuBLASLt would take it, and then fault */
            return false;
        if (*count == 1)
            *stride = own;
        else if (size > 1 && own != *stride * *count)
            return false;
        *count *= (int32_t)size;
    }
    return true;
}

static bool describe_matrix(const peer *p, cublasLtMatrixLayout_t layout, const ops_tensor *t,
                            const ops_tensor *y) {
    int32_t count;
    int64_t stride;
    cudaDataType_t type;
    if (!find_type(t->dtype, &type))
        return complain(p, "cuBLASLt needs f32, f16, bf16, s8 or e4m3 matrices");
    if (t->rank < 2 || !find_batch(t, y, &count, &stride))
        return complain(p, "cuBLASLt needs matrices with one batch stride, not negative");
    int inner = t->rank - (is_row_major(t) ? 1 : 2), outer = 2 * t->rank - 3 - inner;
    if (t->strides[inner] != 1 && t->shape[inner] > 1)
        return complain(p, "cuBLASLt needs contiguous rows or columns");
    int64_t leading = t->shape[outer] > 1 ? t->strides[outer] : t->shape[inner];
    return blas_ok(p, cublasLtMatrixLayoutInit(layout, type, t->shape[inner], t->shape[outer],
                                               leading)) &&
           blas_ok(p, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                       &count, sizeof count)) &&
           blas_ok(p, cublasLtMatrixLayoutSetAttribute(layout,
                                                       CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                       &stride, sizeof stride));
}

static bool describe_epilogue(const peer *p, gemm_step *g, const ops_gemm_args *args) {
    const ops_tensor *y = args->y, *bias = args->bias;
    if (args->residual && (args->beta != 0 || args->residual_mode))
        return complain(p, "cuBLASLt adds one matrix, before the activation");
    if (bias && (bias->rank != 1 || bias->shape[0] != y->shape[y->rank - 1] ||
                 bias->strides[0] != 1 || bias->dtype != y->dtype))
        return complain(p, "cuBLASLt needs a contiguous bias of y's type, one for each column");
    if (bias && args->a->dtype == OPS_F8_E4M3 && ops_dtype_bits(y->dtype) != 16)
        return complain(p, "with FP8, cuBLASLt needs a bias of 16 bits");
    uint32_t epilogue;
    switch (args->act) {
    case OPS_ACT_NONE: epilogue = bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT; break;
    case OPS_ACT_RELU:
        epilogue = bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
        break;
    case OPS_ACT_GELU_TANH:
        if (args->math == OPS_MATH_STRICT)
            return complain(p, "cuBLASLt's GELU is an approximation");
        g->step.numerics.function_bits = GELU_BITS;
        epilogue = bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
        break;
    default: return complain(p, "cuBLASLt fuses only relu and gelu_tanh");
    }
    return configure(p, g, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue) &&
           bind_vectors(p, g, args);
}

static bool is_f32_vector(const ops_tensor *t, int64_t length) {
    return t && t->dtype == OPS_F32 && ops_tensor_elements(t) == length &&
           ops_tensor_bytes(t, NULL) == (size_t)length * sizeof(float) &&
           (length == 1 || t->strides[0] == 1);
}

static bool describe_fp8_scales(const peer *p, gemm_step *g, const ops_gemm_args *args) {
    g->step.numerics = (ops_numerics){.accumulator_bits = FP8_SUM_BITS};
    if ((!args->a_scale || is_f32_vector(args->a_scale, 1)) &&
        (!args->scale || is_f32_vector(args->scale, 1)))
        return true;
#if CUBLAS_VERSION >= 120900
    const ops_tensor *y = args->y;
    int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    if (y->rank == 2 && is_f32_vector(args->a_scale, y->shape[0]) &&
        is_f32_vector(args->scale, y->shape[1]) && args->scale->rank == 1)
        return configure(p, g, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode, sizeof mode) &&
               configure(p, g, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode, sizeof mode);
#endif
    return complain(
        p,
        "cuBLASLt needs f32 scales: single ones, or from 12.9 on one for each row and each column");
}

static bool describe_quantization(const peer *p, gemm_step *g, const ops_gemm_args *args) {
    if (args->a->dtype != args->b->dtype || args->group_scale || args->a_zero_point ||
        args->b_zero_point || args->y_zero_point || args->y_scale)
        return complain(
            p, "cuBLASLt needs factors of one type, and has no zero points, y_scale or groups");
    if (args->a->dtype == OPS_F8_E4M3)
        return describe_fp8_scales(p, g, args);
    if (args->scale || args->a_scale)
        return complain(p, "cuBLASLt has scales only for FP8");
    if (args->a->dtype != OPS_S8)
        return true;
    g->step.numerics = (ops_numerics){0};
    return !(args->bias || args->residual || args->act) ||
           complain(p, "cuBLASLt's int8 is raced with alpha as its only epilogue");
}

static cublasComputeType_t arithmetic_of(const ops_gemm_args *args) {
    if (args->a->dtype == OPS_S8)
        return CUBLAS_COMPUTE_32I;
    return args->math == OPS_MATH_TF32 && args->a->dtype == OPS_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                    : CUBLAS_COMPUTE_32F;
}

static bool describe_product(const peer *p, gemm_step *g, const ops_gemm_args *args,
                             const ops_tensor *const *matrices) {
    for (int i = 0; i < MATRICES; i++)
        if (!describe_matrix(p, &g->layouts[i], matrices[i], args->y))
            return false;
    if (!is_row_major(matrices[ADDEND]) || !is_row_major(args->y))
        return complain(p, "y and the residual must be row-major");
    int32_t first = is_row_major(args->b) ? CUBLAS_OP_N : CUBLAS_OP_T;
    int32_t second = is_row_major(args->a) ? CUBLAS_OP_N : CUBLAS_OP_T;
    return blas_ok(p,
                   cublasLtMatmulDescInit(&g->product, arithmetic_of(args),
                                          args->y->dtype == OPS_S32 ? CUDA_R_32I : CUDA_R_32F)) &&
           configure(p, g, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first) &&
           configure(p, g, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second) &&
           describe_quantization(p, g, args) && describe_epilogue(p, g, args);
}

static bool describe_limits(const peer *p, cublasLtMatmulPreference_t limits,
                            const ops_tensor *const *matrices) {
    static const cublasLtMatmulPreferenceAttributes_t names[MATRICES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    uint64_t workspace = WORKSPACE_BYTES;
    bool ok = blas_ok(p, cublasLtMatmulPreferenceInit(limits)) &&
              blas_ok(p, cublasLtMatmulPreferenceSetAttribute(
                             limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
                             sizeof workspace));
    for (int i = 0; ok && i < MATRICES; i++) {
        uint32_t bytes = alignment_of(matrices[i], OPERAND_ALIGNMENT);
        ok = blas_ok(p,
                     cublasLtMatmulPreferenceSetAttribute(limits, names[i], &bytes, sizeof bytes));
    }
    return ok;
}

/* Whether an algorithm that splits the depth keeps the partial sums in y's type. */
static bool has_short_partial_sums(const cublasLtMatmulAlgo_t *algorithm) {
    uint32_t scheme = CUBLASLT_REDUCTION_SCHEME_NONE;
    cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, &scheme,
                                         sizeof scheme, NULL);
    return scheme & (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
}

void offer_gemm(search *s) {
    const peer *p = s->peer;
    const ops_gemm_args *args = s->args;
    const ops_tensor *matrices[MATRICES] = {args->b, args->a, addend_of(args), args->y};
    gemm_step model = {.step = {run_gemm}};
    model.step.numerics = product_numerics(args->a->dtype, args->math);
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatmulHeuristicResult_t found[MAX_CANDIDATES];
    int count = 0;
    if (!describe_product(p, &model, args, matrices) || !describe_limits(p, &limits, matrices) ||
        !blas_ok(p, cublasLtMatmulAlgoGetHeuristic(p->blas, &model.product, &model.layouts[FIRST],
                                                   &model.layouts[SECOND], &model.layouts[ADDEND],
                                                   &model.layouts[RESULT], &limits, p->candidates,
                                                   found, &count)))
        return;
    if (count == 0)
        complain(p, "cuBLASLt has no algorithm for this call");
    for (int i = 0; i < count; i++) {
        gemm_step *g = duplicate(&model, sizeof model);
        g->algorithm = found[i].algo;
        if (has_short_partial_sums(&g->algorithm))
            g->step.numerics.accumulator_bits = partial_sum_bits(args->y->dtype);
        snprintf(g->step.name, sizeof g->step.name, "cuBLASLt candidate %d of %d", i + 1, count);
        offer_step(s, &g->step);
    }
}
