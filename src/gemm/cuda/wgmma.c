/* The Hopper engine: what TMA can address, and the maps that tell it. */
#include "gemm/cuda/wgmma.h"

enum { STORE_ROWS = 16 };

static bool is_deep(const gpu_product *p) {
    const window_axis *depth = &p->window[0];
    return depth->in > 1 || depth->out > 1 || depth->taps > 1 || depth->pad != 0;
}

/* TMA's axes start with the width. */
static const char *find_windows(const gpu_product *p, tma_windows *windows) {
    const char *refusal = NULL;
    for (int i = 0; i < WINDOW_AXES && !refusal; i++) {
        const window_axis *w = &p->window[WINDOW_AXES - 1 - i];
        tma_filter_axis filter = {w->in, w->out, w->taps, w->stride, w->dilation, w->pad};
        refusal = describe_windows(windows, i, filter, is_deep(p));
    }
    return refusal;
}

static const char *refuse_windows(const gpu_product *p) {
    /* A load past a group's channels would bring in the next group's, NaNs and all. */
    if (p->batches > 1 && p->channels * element_bytes(p, PRODUCT_X) % STEP_BYTES != 0)
        return "a group's channels must be a multiple of 128 bytes";
    return find_windows(p, &(tma_windows){0});
}

static const char *refuse(const request *r, const gpu_product *p) {
    if (!is_hopper(r->machine))
        return "it needs a Hopper GPU (sm_90)";
    if (refuse_true_f32(r, p))
        return refuse_true_f32(r, p);
    if (p->channels == 0 || product_taps(p) == 0)
        return "the sum is empty";
    if (r->reproducible && r->workspace_limit != SIZE_MAX)
        return "whether its copies fit a workspace limit depends on the batch size";
    double tiles = (double)ceil_div(p->m, WGMMA_ROWS) * (double)ceil_div(p->n, PANEL);
    double depth = (double)p->channels * (double)product_taps(p);
    if (max64(p->m, p->n) > TMA_MOST_COORDINATE || depth > TMA_MOST_COORDINATE ||
        tiles * (double)p->batches > TMA_MOST_COORDINATE)
        return "a size is beyond TMA's 32-bit coordinates";
    return p->operand[PRODUCT_X].by_pixel ? refuse_windows(p) : NULL;
}

static bool is_mappable_stride(const gpu_product *p, int operand, int64_t size, int64_t stride) {
    return size == 1 || (stride > 0 && stride * element_bytes(p, operand) <= TMA_MOST_STRIDE_BYTES);
}

static bool is_mappable(const gpu_product *p, int operand, int64_t lines, int64_t stride) {
    int64_t least, greatest;
    slab_range(p, operand, &least, &greatest);
    return is_mappable_stride(p, operand, lines, stride) && least >= 0 &&
           greatest / (CHUNK_BYTES / element_bytes(p, operand)) <= TMA_MOST_COORDINATE;
}

static bool has_mappable_windows(const gpu_product *p) {
    const gpu_matrix *x = &p->operand[PRODUCT_X];
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (!is_mappable_stride(p, PRODUCT_X, p->window[axis].in, x->pixel[axis]))
            return false;
    return has_aligned_rows(p, PRODUCT_X) &&
           is_mappable_stride(p, PRODUCT_X, p->images, x->pixel[IMAGE_AXIS]) &&
           (p->batches == 1 || x->batch[0] == p->channels) &&
           p->batches * p->channels <= TMA_MOST_COORDINATE;
}

static int64_t count_rows(const gpu_product *p, int operand) {
    return operand == PRODUCT_W ? p->n : p->m;
}

static bool has_mappable_rows(const gpu_product *p, int operand) {
    return has_aligned_rows(p, operand) &&
           is_mappable(p, operand, count_rows(p, operand), p->operand[operand].row);
}

/* wgmma reads 16-bit factors across the depth, and takes an f32 x from registers. */
static bool has_mappable_columns(const gpu_product *p, int operand) {
    int bytes = element_bytes(p, operand);
    return (bytes == 2 || (bytes == 4 && operand == PRODUCT_X)) &&
           has_aligned_columns(p, operand) &&
           is_mappable(p, operand, p->channels, p->operand[operand].col);
}

/* An f32 w that lies across the depth is read in place as the x of the transposed product. */
static bool reads_w_transposed(const gpu_product *p) {
    if (element_bytes(p, PRODUCT_W) != 4 || !can_transpose(p) || has_mappable_rows(p, PRODUCT_W) ||
        !has_mappable_rows(p, PRODUCT_X))
        return false;
    gpu_product t = transposed_product(p);
    return has_mappable_columns(&t, PRODUCT_X) && choose_ending(&t) == ENDING_TRANSPOSED;
}

/* A 16-bit y with contiguous columns is stored in whole rows of that product. */
static bool writes_y_transposed(const gpu_product *p) {
    const gpu_matrix *y = &p->operand[PRODUCT_Y];
    return element_bytes(p, PRODUCT_X) == 2 && can_transpose(p) && y->row == 1 && y->col != 1;
}

gpu_product as_wgmma_runs(const gpu_product *p) {
    return reads_w_transposed(p) || writes_y_transposed(p) ? transposed_product(p) : *p;
}

static bool reads(const gpu_product *p, int operand) {
    if (p->operand[operand].by_pixel)
        return has_mappable_windows(p);
    return has_mappable_rows(p, operand) || has_mappable_columns(p, operand) ||
           reads_w_transposed(p);
}

/* The activations of today's networks, and the residuals that follow SiLU in them. */
static bool has_plain_gate(const gpu_product *p) {
    const epilogue *e = &p->epilogue;
    if (choose_ending(p) != ENDING_ACTIVATED)
        return false;
    return e->dtype[PRODUCT_RESIDUAL]
               ? e->act.kind == OPS_ACT_SILU && e->residual_mode != OPS_RESIDUAL_ADD
               : e->act.kind == OPS_ACT_SILU || e->act.kind == OPS_ACT_GELU_TANH;
}

static bool ends_plainly(const gpu_product *p, bool stores_by_tma) {
    if (!is_quantized(p))
        return stores_by_tma && (choose_ending(p) == ENDING_CLAMPED || has_plain_gate(p));
    return (stores_by_tma || stores_byte_rows(p)) && has_plain_quantized_terms(p);
}

/* Such as a phase of a transposed convolution. */
static bool stores_pixels(const gpu_product *p) {
    const gpu_matrix *y = &p->operand[PRODUCT_Y];
    if (!y->by_pixel || is_deep(p) || p->batches > 1 || p->epilogue.dtype[PRODUCT_RESIDUAL] ||
        !has_aligned_rows(p, PRODUCT_Y) || p->n % chunk_elements(p) != 0)
        return false;
    for (int axis = 0; axis <= IMAGE_AXIS; axis++) {
        int64_t size = axis == IMAGE_AXIS ? p->images : p->window[axis].out;
        if (!is_mappable_stride(p, PRODUCT_Y, size, y->pixel[axis]))
            return false;
    }
    gpu_product by_rows = *p;
    by_rows.operand[PRODUCT_Y].by_pixel = false;
    return choose_ending(&by_rows) == ENDING_CLAMPED;
}

void route_operands(const gpu_product *p, wgmma_plan *plan) {
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        if (p->operand[i].by_pixel)
            plan->route[i] = is_deep(p) ? LOAD_DEEP_WINDOWS : LOAD_WINDOWS;
        else
            plan->route[i] = has_mappable_rows(p, i) ? LOAD_ROWS : LOAD_COLUMNS;
    int bytes = element_bytes(p, PRODUCT_Y);
    plan->stores_by_tma = bytes > 1 && !p->operand[PRODUCT_Y].by_pixel &&
                          has_mappable_rows(p, PRODUCT_Y) && p->n * bytes % CHUNK_BYTES == 0;
    plan->stores_pixels = stores_pixels(p);
    plan->ends_plainly = plan->stores_pixels || ends_plainly(p, plan->stores_by_tma);
}

/* The third axis steps by one chunk, so that any batch or tap is a coordinate on it. */
static ops_status map_matrix(const gpu_product *p, int operand, tma_route route, int box_lines,
                             CUtensorMap *map) {
    const gpu_matrix *a = &p->operand[operand];
    int64_t least, greatest, chunk = CHUNK_BYTES / element_bytes(p, operand);
    int64_t rows = count_rows(p, operand), cols = operand == PRODUCT_Y ? p->n : p->channels;
    bool by_rows = route == LOAD_ROWS;
    slab_range(p, operand, &least, &greatest);
    tma_tensor t = {.data = a->data,
                    .dtype = p->epilogue.dtype[operand],
                    .rank = 3,
                    .shape = {by_rows ? cols : rows, by_rows ? rows : cols, greatest / chunk + 1},
                    .strides = {1, by_rows ? a->row : a->col, chunk},
                    .as_tf32 = operand != PRODUCT_Y};
    return map_tiles(map, &t, (int[]){STEP_BYTES / element_bytes(p, operand), box_lines, 1});
}

static ops_status map_image(const gpu_product *p, int pixels, CUtensorMap *map) {
    const gpu_matrix *x = &p->operand[PRODUCT_X];
    int axes = is_deep(p) ? WINDOW_AXES : WINDOW_AXES - 1;
    tma_tensor t = {
        x->data, p->epilogue.dtype[PRODUCT_X], axes + 2, {p->batches * p->channels}, {1}, true};
    tma_windows windows;
    find_windows(p, &windows);
    for (int i = 0; i < axes; i++) {
        const window_axis *w = &p->window[WINDOW_AXES - 1 - i];
        t.shape[1 + i] = w->in, t.strides[1 + i] = x->pixel[WINDOW_AXES - 1 - i];
    }
    t.shape[axes + 1] = p->images, t.strides[axes + 1] = x->pixel[IMAGE_AXIS];
    return map_windows(map, &t, &windows, pixels);
}

static ops_status map_output_pixels(const gpu_product *p, CUtensorMap *map) {
    const gpu_matrix *y = &p->operand[PRODUCT_Y];
    tma_tensor t = {(char *)y->data + y->start * element_bytes(p, PRODUCT_Y),
                    p->epilogue.dtype[PRODUCT_Y],
                    4,
                    {p->n, p->window[2].out, p->window[1].out, p->images},
                    {1, y->pixel[2], y->pixel[1], y->pixel[IMAGE_AXIS]}};
    return map_windows(map, &t, &(tma_windows){.stride = {1, 1}}, STORE_ROWS);
}

static ops_status map_factor(const gpu_product *p, const wgmma_plan *plan, int operand,
                             CUtensorMap *map) {
    tma_route route = plan->route[operand];
    int lines = route == LOAD_COLUMNS  ? STEP_BYTES / element_bytes(p, operand)
                : operand == PRODUCT_X ? plan->rows
                                       : plan->cols;
    if (plan->shared == (operand == PRODUCT_X ? SHARES_X : SHARES_W))
        lines /= 2;
    return route >= LOAD_WINDOWS ? map_image(p, lines, map)
                                 : map_matrix(p, operand, route, lines, map);
}

static ops_status run(const launch *l, const gpu_product *given) {
    const gpu_product product = as_wgmma_runs(given), *p = &product;
    wgmma_plan plan;
    wgmma_maps maps = {0};
    plan_wgmma(l->machine, p, l->config->knob, &plan);
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        TRY(map_factor(p, &plan, i, &maps.factor[i]));
    if (plan.stores_by_tma)
        TRY(map_matrix(p, PRODUCT_Y, LOAD_ROWS, STORE_ROWS, &maps.y));
    if (plan.stores_pixels)
        TRY(map_output_pixels(p, &maps.y));
    switch (p->epilogue.dtype[PRODUCT_X]) {
    case OPS_F16: return launch_wgmma_f16(l, p, &plan, &maps);
    case OPS_BF16: return launch_wgmma_bf16(l, p, &plan, &maps);
    case OPS_F8_E4M3: return launch_wgmma_fp8(l, p, &plan, &maps);
    case OPS_S8:
    case OPS_U8: return launch_wgmma_int8(l, p, &plan, &maps);
    default: return launch_wgmma_tf32(l, p, &plan, &maps);
    }
}

const gpu_engine wgmma_engine = {
    refuse, reads, .tensor_cores = true, .propose = propose_wgmma, .run = run, .takes_turns = true};
