/* Matrix products. */
#include "operators/product.h"

static tensor product_shape(planner *p, const node *n, tensor a, tensor b) {
    tensor batch_a = a, batch_b = b;
    batch_a.rank -= 2, batch_b.rank -= 2;
    tensor y = common_shape(p, batch_a, batch_b);
    y.dtype = n->outputs[0]->dtype;
    y.shape[y.rank++] = a.shape[a.rank - 2];
    y.shape[y.rank++] = b.shape[b.rank - 1];
    return dense(y);
}

/* Whether what fusion has added broadcasts to y, and leaves its rank alone. */
static bool epilogue_fits(planner *p, const node *n, tensor y) {
    tensor scale = has_type(n->inputs[PRODUCT_X], BYTES) ? input(p, W_SCALE) : input(p, GAIN);
    return input(p, PRODUCT_X).rank > 1 && input(p, PRODUCT_W).rank > 1 &&
           broadcasts_to(input(p, BIAS), y) && broadcasts_to(scale, y) &&
           broadcasts_to(input(p, RESIDUAL), y);
}

static tensor scaled_bias(planner *p, const node *n) {
    tensor bias = input(p, BIAS), gain = input(p, GAIN);
    float beta = float_attribute(n, "beta", 1);
    if (!bias.home || beta == 0)
        return (tensor){0};
    if (beta != 1)
        bias = combined(p, OPS_BINARY_MUL, bias, scalar(p, beta));
    return gain.home ? combined(p, OPS_BINARY_MUL, bias, gain) : bias;
}

/* Completes a call that already says how b is quantized. Either factor may be a vector. */
static void multiply(planner *p, const node *n, tensor a, tensor b, ops_gemm_args gemm) {
    REQUIRE(a.rank > 0 && b.rank > 0, "a factor must not be a scalar");
    bool is_row = a.rank == 1, is_column = b.rank == 1;
    a = is_row ? with_axis(a, 0) : a;
    b = is_column ? with_axis(b, 1) : b;
    tensor y = product_shape(p, n, a, b);
    if (n->unfused && !epilogue_fits(p, n, y)) {
        unfuse(p);
        return;
    }
    y = fresh_over(p, y, input(p, RESIDUAL));
    gemm.a = use(p, a), gemm.b = use(p, b), gemm.y = use(p, y);
    gemm.alpha = float_attribute(n, "alpha", 1);
    gemm.bias = use(p, scaled_bias(p, n));
    if (n->inputs[GAIN])
        gemm.scale = use(p, input(p, GAIN));
    SET_EPILOGUE(p, n, gemm);
    gemm.packed = packed_weights(p, n, &gemm);
    if (gemm.packed)
        gemm.b = NULL;
    emit(p, &gemm);
    y = is_row ? without_axis(y, y.rank - 2) : y;
    set_output(p, 0, is_column ? without_axis(y, y.rank - 1) : y);
}

/* In ONNX, a vector of a's scales or zero points has one for each row. */
static tensor for_each_row(tensor t) {
    return t.rank == 1 ? with_axis(t, 1) : t;
}

static void lower_matmul(planner *p, const node *n) {
    tensor a = input(p, PRODUCT_X), b = input(p, PRODUCT_W);
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a_scale = use(p, for_each_row(input(p, X_SCALE)));
    gemm.a_zero_point = use(p, for_each_row(zero_point(p, n, X_ZERO)));
    gemm.scale = use(p, input(p, W_SCALE));
    gemm.b_zero_point = use(p, zero_point(p, n, W_ZERO));
    multiply(p, n, int_attribute(n, "transA", 0) ? transposed(a) : a,
             int_attribute(n, "transB", 0) ? transposed(b) : b, gemm);
}

/* A (rows, columns) view of a tensor that holds each column's elements of `dtype` together, in a
 * whole number of bytes. */
static tensor by_column(planner *p, tensor stored, ops_dtype dtype, int64_t rows, int64_t columns) {
    int64_t in_each = ops_dtype_bits(stored.dtype) / ops_dtype_bits(dtype);
    tensor t = reshaped(p, stored, SHAPED(dtype, columns, ceil_div(rows, in_each)));
    if (!same_layout(t, dense(t)))
        t = copied(p, t, dense(t));
    t.dtype = dtype, t.shape[1] = rows, t.strides[0] *= in_each;
    return transposed(t);
}

static void lower_narrow_weights(planner *p, const node *n) {
    int64_t depth = int_attribute(n, "K", 0), columns = int_attribute(n, "N", 0);
    int64_t block = int_attribute(n, "block_size", 0), blocks = ceil_div(depth, block);
    int bits = (int)int_attribute(n, "bits", 4);
    ops_dtype dtype = bits == 4 ? OPS_U4 : OPS_U8;
    tensor zeros = input(p, W_ZERO);
    if (zeros.home)
        zeros = by_column(p, zeros, zeros.dtype == OPS_U8 ? dtype : zeros.dtype, blocks, columns);
    else
        zeros = literal(p, shaped(dtype, 0, NULL), &(uint8_t){1U << (bits - 1)});
    tensor b = by_column(p, input(p, PRODUCT_W), dtype, blocks * block, columns);

    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.group_size = (int32_t)block;
    gemm.group_scale = use(p, by_column(p, input(p, W_SCALE), OPS_F32, blocks, columns));
    gemm.b_zero_point = use(p, zeros);
    multiply(p, n, input(p, PRODUCT_X), sliced(b, 0, 0, depth), gemm);
}

/* In libops, an alpha of 0 would hide a NaN in the factors. */
static bool accepts_floats(const node *n) {
    return float_attribute(n, "alpha", 1) != 0 && !has_foreign_weights(n);
}

static bool accepts_linear(const node *n) {
    return sums_fit(n, n->inputs[3]);
}

static bool accepts_integer(const node *n) {
    return sums_fit(n, n->inputs[1]);
}

static bool accepts_narrow_weights(const node *n) {
    const value *group_of_each_row = n->inputs[4];
    int64_t bits = int_attribute(n, "bits", 4), block = int_attribute(n, "block_size", 0);
    return (bits == 4 || bits == 8) && block > 0 && block <= INT32_MAX && block % 2 == 0 &&
           !group_of_each_row;
}

static const int gemm_slots[] = {PRODUCT_X, X_SCALE, X_ZERO,  PRODUCT_W, W_SCALE,
                                 W_ZERO,    BIAS,    Y_SCALE, Y_ZERO};
static const int narrow_slots[] = {PRODUCT_X, PRODUCT_W, W_SCALE, W_ZERO, X_SCALE, BIAS};

const operation matrix_products[] = {
    {"MatMul", 1, FLOATS, lower_matmul, .accepts = accepts_floats},
    {"Gemm", 7, FLOATS, lower_matmul, .accepts = accepts_floats},
    {"QLinearMatMul", 10, BYTES, lower_matmul, .accepts = accepts_linear, linear_slots},
    {"MatMulInteger", 10, BYTES, lower_matmul, .accepts = accepts_integer, integer_slots},
    {"com.microsoft.QGemm", 1, BYTES, lower_matmul, .accepts = accepts_linear, gemm_slots},
    {"com.microsoft.MatMulNBits", 1, FLOATS, lower_narrow_weights,
     .accepts = accepts_narrow_weights, narrow_slots},
    {0},
};
