/* With s the kernel's sum, and x' and w' the shifted factors and zero points,
 *
 *     exact = s - x'_zero * sum(w') - w'_zero * (sum(x') - depth * x'_zero) + s32 bias
 *     v     = exact * (factor[j] * x_scale[i]) + term[j] + beta * y + residual
 *
 * A group of four vectors goes through it at a time, since its bytes fill one. No step is fused,
 * and none depends on a size or a stride, so up to the activation all CPUs give the same bits. */
#include "int8/finish.h"
#include "act/activate.h"
#include "simd/integer.h"
#include "simd/pairs.h"

#include <math.h>

enum { GROUP = VECTOR_BYTES, MASKS_ARE_QUICK = LANES == 16 };

SIMD_INLINE float float_of(view v, int64_t row) {
    return v.dtype == OPS_F32 ? ((const float *)v.data)[row * v.row]
                              : (float)ops_element_get(v.dtype, v.data, row * v.row);
}

SIMD_INLINE uint32_t shifted_zero(view v, int64_t offset, int32_t shift) {
    int32_t zero = !v.data             ? 0
                   : v.dtype == OPS_S8 ? ((const int8_t *)v.data)[offset]
                                       : ((const uint8_t *)v.data)[offset];
    return (uint32_t)(zero + shift);
}

static float single(const int8_output *out, int operand, float absent) {
    view v = {out->data[operand], out->block.epilogue->dtype[operand]};
    return v.data ? float_of(v, 0) : absent;
}

/* An s32 travels as the bits of an f32. */
SIMD_INLINE vf from_view(view v, int64_t row, int64_t j, int64_t count) {
    return vf_gather_upto_as(v.dtype == OPS_S32 ? OPS_F32 : v.dtype, view_at(v, row, j).data, v.col,
                             count);
}

static void set_columns(const ending *n, int64_t row) {
    const int8_output *out = &n->out;
    view scale = out->block.scale, bias = out->block.bias;
    uint32_t x_zero = shifted_zero(out->x_zero, 0, out->x_shift);
    vf early = vf_set(n->early_factor), alpha = vf_set(out->block.epilogue->alpha);
    for (int64_t j = 0; j < round_up(out->cols, GROUP); j += LANES) {
        int64_t count = out->cols - j;
        vf factor = alpha, term = vf_zero();
        if (scale.data && count > 0)
            factor = vf_mul(factor, from_view(scale, row, j, count));
        if (bias.data && count > 0)
            term = from_view(bias, row, j, count);
        vu addend = bias.dtype == OPS_S32 ? (vu)term : vu_set(0);
        if (out->column_sums && count > 0)
            addend -= x_zero * vu_load(out->column_sums + j);
        vu_store(n->addend + j, addend);
        vf_store(n->factor + j, vf_mul(factor, early));
        if (is_float(bias.dtype))
            vf_store(n->term + j, vf_mul(term, early));
    }
}

static bool is_one_pass(const epilogue *e) {
    return is_clamp(&e->act) && e->residual_mode == OPS_RESIDUAL_ADD;
}

static void set_limits(ending *n) {
    const epilogue *e = n->out.block.epilogue;
    float low = is_one_pass(e) ? e->act.low : -INFINITY,
          high = is_one_pass(e) ? e->act.high : INFINITY;
    n->low = low, n->high = high;
    if (!is_int8(e->dtype[PRODUCT_Y]))
        return;
    float zero = single(&n->out, PRODUCT_Y_ZERO, 0);
    float least = (float)dtypes[e->dtype[PRODUCT_Y]].lowest - zero, most = least + UINT8_MAX;
    bool flips = n->early_factor < 0;
    n->low = fminf(fmaxf((flips ? high : low) * n->early_factor, least), most);
    n->high = fmaxf(fminf((flips ? low : high) * n->early_factor, most), least);
    n->y_zero = (uint8_t)(int)zero;
}

static void start(ending *n, void *scratch) {
    const int8_output *out = &n->out;
    const epilogue *e = out->block.epilogue;
    int64_t padded = round_up(out->cols, GROUP);
    n->addend = scratch, n->w_zero = n->addend + padded;
    n->factor = (float *)(n->w_zero + padded), n->term = n->factor + padded;

    float reciprocal = 1 / single(out, PRODUCT_Y_SCALE, 1);
    n->early_factor = is_one_pass(e) ? reciprocal : 1;
    n->late_factor = is_one_pass(e) ? 1 : reciprocal;
    n->residual_scale = single(out, PRODUCT_RESIDUAL_SCALE, 1) * n->early_factor;
    n->residual_zero = single(out, PRODUCT_RESIDUAL_ZERO, 0) +
                       (e->dtype[PRODUCT_RESIDUAL] == OPS_S8 ? TOP_BIT : 0);
    set_limits(n);
    set_columns(n, 0);
    for (int64_t j = 0; needs_row_sums(out) && j < padded; j++)
        n->w_zero[j] =
            j < out->cols ? shifted_zero(out->w_zero, j * out->w_zero.col, out->w_shift) : 0;
}

/* The columns' addends allow for the first row's zero point only, and for none of the weights. */
static void subtract_zero_points(const ending *n, int64_t row, uint32_t *sums, uint32_t row_sum) {
    const int8_output *out = &n->out;
    uint32_t zero = shifted_zero(out->x_zero, row * out->x_zero.row, out->x_shift);
    uint32_t excess = zero - shifted_zero(out->x_zero, 0, out->x_shift);
    uint32_t centred = row_sum - (uint32_t)out->depth * zero;
    for (int64_t j = 0; excess && j < out->cols; j += LANES)
        vu_store(sums + j, vu_load(sums + j) - excess * vu_load(out->column_sums + j));
    for (int64_t j = 0; needs_row_sums(out) && j < out->cols; j += LANES)
        vu_store(sums + j, vu_load(sums + j) - centred * vu_load(n->w_zero + j));
}

/* Where a group lies: the first of up to `count` elements of row i. */
typedef struct place {
    int64_t i, j, count;
} place;

SIMD_INLINE void *address_of(const row_view *rows, place at, int64_t bytes) {
    return (char *)rows->data + (rows->at[at.i] + at.j * rows->col) * bytes;
}

SIMD_INLINE void load_floats(const row_view *rows, place at, vf x[BYTE_VECTORS]) {
    const void *from = address_of(rows, at, float_bytes(rows->dtype));
    UNROLLED_FOR (v, BYTE_VECTORS)
        x[v] =
            at.count <= v * LANES
                ? vf_zero()
                : vf_gather_upto_as(rows->dtype, float_at(rows->dtype, from, v * LANES * rows->col),
                                    rows->col, at.count - v * LANES);
}

/* At most a group. Pieces of constant sizes are quicker than a call of memcpy(). */
SIMD_INLINE void move_bytes(uint8_t *to, int64_t to_step, const uint8_t *from, int64_t from_step,
                            int64_t count) {
    int64_t i = 0;
    if (to_step == 1 && from_step == 1) {
        UNROLLED_FOR (piece, GROUP / 8)
            if (i + 8 <= count)
                memcpy(to + i, from + i, 8), i += 8;
    }
    for (; i < count; i++)
        to[i * to_step] = from[i * from_step];
}

SIMD_INLINE void load_residual(const ending *n, place at, vf r[BYTE_VECTORS]) {
    const row_view *rows = &n->out.block.residual;
    if (is_int8(rows->dtype)) {
        uint8_t gathered[GROUP];
        const uint8_t *from = address_of(rows, at, 1);
        if (rows->col != 1 || at.count < GROUP) {
            move_bytes(memset(gathered, 0, GROUP), 1, from, rows->col, min64(at.count, GROUP));
            from = gathered;
        }
        vu flip = vu_set(rows->dtype == OPS_S8 ? TOP_BIT : 0);
        UNROLLED_FOR (v, BYTE_VECTORS)
            r[v] = vf_sub(vf_from_vu(vu_load_bytes(from + v * LANES) ^ flip),
                          vf_set(n->residual_zero));
    } else {
        load_floats(rows, at, r);
    }
    UNROLLED_FOR (v, BYTE_VECTORS)
        r[v] = vf_mul(r[v], vf_set(n->residual_scale));
}

SIMD_INLINE void scale_sums(const ending *n, bool has_term, int64_t first, const uint32_t *sums,
                            vf x_scale, vf y[BYTE_VECTORS]) {
    UNROLLED_FOR (v, BYTE_VECTORS) {
        int64_t j = first + v * LANES;
        y[v] = vf_mul(vf_from_vu(vu_load(sums + j) + vu_load(n->addend + j)),
                      vf_mul(vf_load(n->factor + j), x_scale));
    }
    if (has_term)
        UNROLLED_FOR (v, BYTE_VECTORS)
            y[v] = vf_add(y[v], vf_load(n->term + first + v * LANES));
}

/* Everything before the activation. */
SIMD_INLINE void scale_group(const ending *n, place at, const uint32_t *sums, vf x_scale,
                             vf y[BYTE_VECTORS]) {
    const output_block *block = &n->out.block;
    scale_sums(n, is_float(block->bias.dtype), at.j, sums, x_scale, y);
    vf other[BYTE_VECTORS];
    if (block->epilogue->beta != 0) {
        load_floats(&block->y, at, other);
        UNROLLED_FOR (v, BYTE_VECTORS)
            y[v] = vf_add(y[v], vf_mul(other[v], vf_set(block->epilogue->beta)));
    }
    if (block->residual.data && block->epilogue->residual_mode == OPS_RESIDUAL_ADD) {
        load_residual(n, at, other);
        UNROLLED_FOR (v, BYTE_VECTORS)
            y[v] = vf_add(y[v], other[v]);
    }
}

SIMD_INLINE void store_group(const ending *n, place at, vf y[BYTE_VECTORS]) {
    const row_view *rows = &n->out.block.y;
    bool bytes = is_int8(rows->dtype);
    UNROLLED_FOR (v, BYTE_VECTORS)
        y[v] = vf_clamp(y[v], vf_set(n->low), vf_set(n->high));
    if (bytes && rows->col == 1 && at.count >= GROUP) {
        vf_store_bytes(address_of(rows, at, 1), y, n->y_zero);
    } else if (bytes) {
        uint8_t whole[GROUP];
        vf_store_bytes(whole, y, n->y_zero);
        move_bytes(address_of(rows, at, 1), rows->col, whole, 1, min64(at.count, GROUP));
    } else {
        void *to = address_of(rows, at, float_bytes(rows->dtype));
        UNROLLED_FOR (v, BYTE_VECTORS)
            if (at.count > v * LANES)
                vf_scatter_upto_as(rows->dtype, float_at(rows->dtype, to, v * LANES * rows->col),
                                   rows->col, y[v], at.count - v * LANES);
    }
}

SIMD_INLINE vf x_scale_of(const ending *n, int64_t row) {
    return vf_set(n->out.x_scale.data ? float_of(n->out.x_scale, row) : 1);
}

static void in_one_pass(const ending *n, int64_t row, int64_t col, strip_sums sums) {
    for (int64_t i = row; i < row + sums.rows; i++, sums.data += sums.stride) {
        vf x_scale = x_scale_of(n, i), y[BYTE_VECTORS];
        for (place at = {i, col, sums.cols - col}; at.count > 0; at.j += GROUP, at.count -= GROUP) {
            scale_group(n, at, sums.data, x_scale, y);
            store_group(n, at, y);
        }
    }
}

/* The same for the layers of a quantized network, which have contiguous bytes, one scale for the
 * input, and nothing to add after it. A group's constants stay in registers from row to row. */
SIMD_INLINE void requantize_group(const ending *n, int vectors, place at, strip_sums sums) {
    const vf x_scale = x_scale_of(n, 0), low = vf_set(n->low), high = vf_set(n->high);
    const int64_t *rows = n->out.block.y.at + at.i;
    const uint8_t zero = n->y_zero;
    uint8_t *column = (uint8_t *)n->out.block.y.data + at.j, whole[GROUP];
    vu addend[BYTE_VECTORS];
    vf factor[BYTE_VECTORS], y[BYTE_VECTORS];
    UNROLLED_FOR (v, BYTE_VECTORS) {
        addend[v] = vu_load(n->addend + at.j + v * LANES);
        factor[v] = vf_mul(vf_load(n->factor + at.j + v * LANES), x_scale);
    }
    for (int64_t i = 0; i < sums.rows; i++, sums.data += sums.stride) {
        UNROLLED_FOR (v, BYTE_VECTORS) {
            vf exact = vf_from_vu(vu_load(sums.data + at.j + v * LANES) + addend[v]);
            y[v] = v < vectors ? vf_clamp(vf_mul(exact, factor[v]), low, high) : y[v - vectors];
        }
        vf_store_bytes(at.count >= GROUP ? column + rows[i] : whole, y, zero);
        if (at.count < GROUP && MASKS_ARE_QUICK && at.count % QUAD == 0)
            vf_store_n((void *)(column + rows[i]), vf_load((void *)whole), (int)(at.count / QUAD));
        else if (at.count < GROUP)
            move_bytes(column + rows[i], 1, whole, 1, at.count);
    }
}

static void requantize(const ending *n, int64_t row, strip_sums sums) {
    place at = {row, 0, sums.cols};
    for (; at.count >= GROUP; at.j += GROUP, at.count -= GROUP)
        requantize_group(n, BYTE_VECTORS, (place){row, at.j, GROUP}, sums);
    if (at.count == LANES)
        requantize_group(n, 1, (place){row, at.j, LANES}, sums);
    else if (at.count == 2 * LANES)
        requantize_group(n, 2, (place){row, at.j, 2 * LANES}, sums);
    else if (at.count == 3 * LANES)
        requantize_group(n, 3, (place){row, at.j, 3 * LANES}, sums);
    else if (at.count > 0 && at.count < 2 * LANES)
        requantize_group(n, 2, at, sums);
    else if (at.count > 0)
        requantize_group(n, BYTE_VECTORS, at, sums);
}

/* The same for contiguous floats with at most a bias, over the whole groups. */
SIMD_INLINE void dequantize_as(ops_dtype dtype, bool clamps, const ending *n, int64_t row,
                               strip_sums sums) {
    const ending own = *n; /* which stores cannot change */
    const bool has_term = is_float(own.out.block.bias.dtype);
    for (int64_t i = row; i < row + sums.rows; i++, sums.data += sums.stride) {
        const vf x_scale = x_scale_of(n, i);
        void *to = float_at(dtype, own.out.block.y.data, own.out.block.y.at[i]);
        for (int64_t j = 0; j < sums.cols; j += GROUP) {
            vf y[BYTE_VECTORS];
            scale_sums(&own, has_term, j, sums.data, x_scale, y);
            UNROLLED_FOR (v, BYTE_VECTORS)
                y[v] = clamps ? vf_clamp(y[v], vf_set(own.low), vf_set(own.high)) : y[v];
            UNROLLED_FOR (pair, BYTE_VECTORS / 2)
                store_pair_as(dtype, IN_ORDER, float_at(dtype, to, j + pair * PAIR), y[2 * pair],
                              y[2 * pair + 1]);
        }
    }
}

static void dequantize(const ending *n, int64_t row, strip_sums sums) {
    const int64_t cols = sums.cols, whole = cols / GROUP * GROUP;
    sums.cols = whole;
    if (n->out.block.epilogue->act.kind == OPS_ACT_NONE)
        WITH_FLOAT_TYPE(n->out.block.y.dtype, dequantize_as, false, n, row, sums);
    else
        WITH_FLOAT_TYPE(n->out.block.y.dtype, dequantize_as, true, n, row, sums);
    sums.cols = cols;
    if (whole < cols)
        in_one_pass(n, row, whole, sums);
}

static bool only_dequantizes(const output_block *block) {
    return is_float(block->y.dtype) && block->y.col == 1 && !block->residual.data &&
           block->epilogue->beta == 0;
}

static bool only_requantizes(const int8_output *out) {
    const output_block *block = &out->block;
    return is_int8(block->y.dtype) && block->y.col == 1 && !block->residual.data &&
           !is_float(block->bias.dtype) && !out->x_scale.row;
}

/* Replaces a row's sums with the values that are to be activated. */
static void scale_row(const ending *n, int64_t row, uint32_t *sums) {
    const output_block *block = &n->out.block;
    const bool is_plain = !block->residual.data && block->epilogue->beta == 0;
    vf x_scale = x_scale_of(n, row), y[BYTE_VECTORS];
    for (place at = {row, 0, n->out.cols}; at.count > 0; at.j += GROUP, at.count -= GROUP) {
        if (is_plain)
            scale_sums(n, is_float(block->bias.dtype), at.j, sums, x_scale, y);
        else
            scale_group(n, at, sums, x_scale, y);
        UNROLLED_FOR (v, BYTE_VECTORS)
            vu_store(sums + at.j + v * LANES, (vu)y[v]);
    }
}

static void store_activated(const ending *n, int64_t row, const float *values) {
    const epilogue *e = n->out.block.epilogue;
    vf y[BYTE_VECTORS], r[BYTE_VECTORS];
    for (place at = {row, 0, n->out.cols}; at.count > 0; at.j += GROUP, at.count -= GROUP) {
        UNROLLED_FOR (v, BYTE_VECTORS)
            y[v] = vf_load(values + at.j + v * LANES);
        if (e->residual_mode != OPS_RESIDUAL_ADD) {
            load_residual(n, at, r);
            UNROLLED_FOR (v, BYTE_VECTORS)
                y[v] = e->residual_mode == OPS_RESIDUAL_MUL_AFTER ? vf_mul(y[v], r[v])
                                                                  : vf_add(y[v], r[v]);
        }
        UNROLLED_FOR (v, BYTE_VECTORS)
            y[v] = vf_mul(y[v], vf_set(n->late_factor));
        store_group(n, at, y);
    }
}

static void in_three_passes(const ending *n, int64_t row, strip_sums sums) {
    const activation *act = &n->out.block.epilogue->act;
    float *values = (float *)sums.data;
    for (int64_t i = 0; i < sums.rows; i++)
        scale_row(n, row + i, sums.data + i * sums.stride);
    if (act->kind != OPS_ACT_NONE)
        SIMD_NAME(activate_kernels)
            .activate(act, values, values,
                      (sums.rows - 1) * sums.stride + round_up(sums.cols, LANES));
    const row_view *y = &n->out.block.y;
    const bool only_copies = n->out.block.epilogue->residual_mode == OPS_RESIDUAL_ADD &&
                             n->late_factor == 1 && y->dtype == OPS_F32 && y->col == 1 &&
                             sums.cols % GROUP == 0;
    for (int64_t i = 0; i < sums.rows; i++, values += sums.stride)
        if (only_copies)
            for (int64_t j = 0; j < sums.cols; j += LANES)
                vf_store((float *)y->data + y->at[row + i] + j, vf_load(values + j));
        else
            store_activated(n, row + i, values);
}

static void store_sums(const ending *n, int64_t row, const uint32_t *sums) {
    const row_view *y = &n->out.block.y;
    for (place at = {row, 0, n->out.cols}; at.count > 0; at.j += LANES, at.count -= LANES)
        vf_scatter_upto(address_of(y, at, sizeof(int32_t)), y->col,
                        (vf)(vu_load(sums + at.j) + vu_load(n->addend + at.j)), at.count);
}

static void finish_rows(const ending *n, int64_t row, strip_sums sums) {
    const output_block *block = &n->out.block;
    if (block->y.dtype == OPS_S32) {
        for (int64_t i = 0; i < sums.rows; i++)
            store_sums(n, row + i, sums.data + i * sums.stride);
    } else if (!is_one_pass(block->epilogue)) {
        in_three_passes(n, row, sums);
    } else if (only_requantizes(&n->out)) {
        requantize(n, row, sums);
    } else if (only_dequantizes(block)) {
        dequantize(n, row, sums);
    } else {
        in_one_pass(n, row, 0, sums);
    }
}

static void finish(const ending *n, int64_t row, const strip_sums *sums, const uint32_t *row_sums) {
    const int8_output *out = &n->out;
    if (needs_row_sums(out) || (out->column_sums && out->x_zero.row))
        for (int64_t i = 0; i < sums->rows; i++)
            subtract_zero_points(n, row + i, sums->data + i * sums->stride, row_sums[i]);
    if (!out->block.scale.row && !out->block.bias.row) {
        finish_rows(n, row, *sums);
        return;
    }
    for (int64_t i = 0; i < sums->rows; i++) {
        set_columns(n, row + i);
        finish_rows(n, row + i, (strip_sums){sums->data + i * sums->stride, 0, 1, sums->cols});
    }
}

const finish_kernels SIMD_NAME(finish_kernels) = {start, finish};
