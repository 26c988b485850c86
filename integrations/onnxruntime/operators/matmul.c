/* Matrix products. */
#include "operators/operators.h"

enum { A, B, C };

static tensor product_shape(planner *p, tensor a, tensor b) {
    tensor batch_a = a, batch_b = b;
    batch_a.rank -= 2, batch_b.rank -= 2;
    tensor y = common_shape(p, batch_a, batch_b);
    y.shape[y.rank++] = a.shape[a.rank - 2];
    y.shape[y.rank++] = b.shape[b.rank - 1];
    return dense(y);
}

/* y = act((alpha * a b + bias) * scale + residual), where the last three come from fusion. */
static tensor multiply(planner *p, const node *n, tensor a, tensor b, tensor bias) {
    tensor scale = input(p, FUSED_SCALE), residual = input(p, FUSED_RESIDUAL);
    if (scale.home && bias.home)
        bias = combined(p, OPS_BINARY_MUL, bias, scale);
    tensor y = fresh_over(p, product_shape(p, a, b), residual);
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = use(p, a), gemm.b = use(p, b), gemm.y = use(p, y);
    gemm.scale = use(p, scale), gemm.bias = use(p, bias), gemm.residual = use(p, residual);
    gemm.alpha = float_attribute(n, "alpha", 1);
    gemm.residual_mode = n->residual_mode;
    SET_ACTIVATION(gemm, n->act);
    gemm.packed = packed_weights(p, n, B, &gemm);
    if (gemm.packed)
        gemm.b = NULL;
    emit(p, &gemm);
    return y;
}

static void lower_matmul(planner *p, const node *n) {
    tensor a = input(p, A), b = input(p, B);
    REQUIRE(a.rank > 0 && b.rank > 0, "a factor must not be a scalar");
    bool is_row = a.rank == 1, is_column = b.rank == 1;
    a = is_row ? with_axis(a, 0) : a;
    b = is_column ? with_axis(b, 1) : b;
    if (n->unfused && (is_row || is_column || !epilogue_fits(p, product_shape(p, a, b)))) {
        unfuse(p);
        return;
    }
    tensor y = multiply(p, n, a, b, input(p, FUSED_BIAS));
    y = is_row ? without_axis(y, y.rank - 2) : y;
    set_output(p, 0, is_column ? without_axis(y, y.rank - 1) : y);
}

static void lower_gemm(planner *p, const node *n) {
    tensor a = input(p, A), b = input(p, B), bias = input(p, C);
    REQUIRE(a.rank == 2 && b.rank == 2, "A (%s) and B (%s) must be matrices", shape_text(p, a),
            shape_text(p, b));
    a = int_attribute(n, "transA", 0) ? transposed(a) : a;
    b = int_attribute(n, "transB", 0) ? transposed(b) : b;
    if (!epilogue_fits(p, product_shape(p, a, b))) {
        unfuse(p);
        return;
    }
    float beta = float_attribute(n, "beta", 1);
    if (!bias.home || beta == 0)
        bias = input(p, FUSED_BIAS);
    else if (beta != 1)
        bias = combined(p, OPS_BINARY_MUL, bias, scalar(p, beta));
    set_output(p, 0, multiply(p, n, a, b, bias));
}

/* In libops, an alpha of 0 would hide a NaN in the factors. */
static bool accepts_gemm(const node *n) {
    return float_attribute(n, "alpha", 1) != 0;
}

const operation matrix_products[] = {
    {"MatMul", 1, FLOATS, lower_matmul},
    {"Gemm", 7, FLOATS, lower_gemm, .accepts = accepts_gemm},
    {0},
};
