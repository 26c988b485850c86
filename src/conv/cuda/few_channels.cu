/* The engine for few channels: what it takes, its tiles and what they cost. */
#include "conv/cuda/few_channels.cuh"

extern "C" {
#include "cuda/occupancy.h"
}

constexpr int NARROW_SLAB = 16, WIDE_SLAB = 32, MOST_SLABS = 4, FEWEST_WARPS = 4;
constexpr int MOST_CHANNELS = 128, MOST_SPAN = 32, MOST_STRIDE = 4;
constexpr int64_t MOST_SIZE = 1 << 28;

/* Whether an operand has the channels of all groups side by side, in aligned chunks. */
static bool has_chunks(const gpu_product *p, int operand) {
    gpu_product one = *p;
    one.batch_axes = 0;
    int64_t group = operand == PRODUCT_X ? p->channels : p->n;
    return p->epilogue.dtype[operand] == p->epilogue.dtype[PRODUCT_X] &&
           has_aligned_rows(&one, operand) &&
           (p->batches == 1 || p->operand[operand].batch[0] == group);
}

static bool reads(const gpu_product *p, int operand) {
    return operand == PRODUCT_W || has_chunks(p, operand);
}

static void describe_sides(const gpu_product &p, side *sides) {
    const window_axis images = {p.images, p.images, 1, 1, 1, 0};
    const window_axis *axes[SIDES] = {&p.window[WIDTH], &p.window[HEIGHT], &images};
    const int pixel_axes[SIDES] = {WIDTH, HEIGHT, IMAGE_AXIS};
    int64_t rows = 1;
    for (int i = 0; i < SIDES; rows *= axes[i++]->out) {
        const window_axis &a = *axes[i];
        sides[i] = {
            (int)a.in, (int)a.out, (int)a.taps, (int)a.stride, a.taps > 1 ? (int)a.dilation : 1,
            (int)a.pad};
        for (int o = 0; o < PRODUCT_OPERANDS; o++)
            sides[i].strides[o] =
                p.operand[o].by_pixel ? p.operand[o].pixel[pixel_axes[i]] : p.operand[o].row * rows;
    }
}

/* Equal tiles of at most `pixels`, and `across` columns. Returns their number. */
static int64_t cut_tiles(side *sides, int across, int pixels) {
    int64_t tiles = 1;
    for (side *s = sides; s < sides + SIDES; pixels /= s++->tile) {
        int64_t count = ceil_div(s->out, s == sides ? across : pixels);
        s->tile = s == sides ? min(across, s->out) : (int)ceil_div(s->out, count);
        s->patch = (s->tile - 1) * s->stride + (s->taps - 1) * s->dilation + 1;
        s->by_tile = s->tile, s->by_tiles = count;
        tiles *= count;
    }
    return tiles;
}

/* The shape of a tile that leaves the least work, with a pixel of a patch as half an output. */
static void choose_tiles(slab_plan &plan, int pixels) {
    side *sides = plan.sides;
    int best = 0;
    int64_t least = INT64_MAX;
    auto consider = [&](int across) {
        int64_t work = cut_tiles(sides, across, pixels);
        work *= 2 * pixels + sides[ACROSS].patch * sides[DOWN].patch * sides[IMAGES].patch;
        if (work < least)
            least = work, best = across;
    };
    for (int across = CHUNK; across < min(sides[ACROSS].out, pixels); across *= 2)
        consider(across);
    consider(min(sides[ACROSS].out, pixels));
    plan.tiles = (uint32_t)cut_tiles(sides, best, pixels);
}

static void lay_out_patch(slab_plan &plan, int pixel_chunks, int threads) {
    constexpr int BANK_CHUNKS = 8;
    side *s = plan.sides;
    s[ACROSS].pitch = (int)ceil_div(s[ACROSS].patch, s[ACROSS].stride);
    s[DOWN].pitch = s[ACROSS].pitch * s[ACROSS].stride;
    s[IMAGES].pitch = s[DOWN].pitch * s[DOWN].patch;
    /* The chunks of neighbouring pixels arrive together, and should meet different banks. */
    int shift = BANK_CHUNKS % pixel_chunks ? 1 : BANK_CHUNKS / pixel_chunks;
    plan.plane = (int)round_up(s[IMAGES].pitch * s[IMAGES].patch, BANK_CHUNKS) + shift;
    plan.patch_bytes = pixel_chunks * plan.plane * CHUNK_BYTES;
    plan.loaders = (int)clamp64(threads / (pixel_chunks * s[ACROSS].patch * s[IMAGES].patch), 1,
                                s[DOWN].patch);
    plan.by_loaders = plan.loaders, plan.by_columns = s[ACROSS].patch;
    plan.by_pixel_chunks = pixel_chunks, plan.by_stride = s[ACROSS].stride;
}

static int slab_of(const gpu_product *p) {
    return p->n <= NARROW_SLAB ? NARROW_SLAB : WIDE_SLAB;
}

/* KNOB_ROWS is the pixels of a tile, and KNOB_COLS the filters of a panel. */
static int count_warps(const int64_t *knob) {
    return (int)(knob[KNOB_ROWS] * knob[KNOB_COLS] / WARP_OUTPUTS);
}

static slab_plan plan_slabs(const gpu_product *p, const int64_t *knob) {
    slab_plan plan = {};
    describe_sides(*p, plan.sides);
    choose_tiles(plan, (int)knob[KNOB_ROWS]);
    plan.slab = slab_of(p), plan.slabs = (int)knob[KNOB_COLS] / plan.slab;
    plan.inputs = (int)(p->batches * p->channels), plan.outputs = (int)(p->batches * p->n);
    plan.grouped = p->batches > 1;
    plan.copies_x = reads(p, PRODUCT_X);
    plan.channel_stride =
        p->channels == 1 ? p->operand[PRODUCT_X].batch[0] : p->operand[PRODUCT_X].col;
    plan.copies_filters = has_aligned_rows(p, PRODUCT_W) && (!plan.grouped || p->n >= CHUNK);
    plan.tap_chunks = (int)ceil_div(plan.grouped ? plan.slab : p->channels, CHUNK);
    plan.depth_chunks = plan.tap_chunks * (int)product_taps(p);
    plan.steps = (int)ceil_div(plan.depth_chunks, 2);
    plan.may_invent_nans = plan.depth_chunks % 2 || (plan.grouped && p->n < plan.slab);
    lay_out_patch(plan, plan.tap_chunks * (plan.grouped ? plan.slabs : 1),
                  count_warps(knob) * WARP);
    plan.table_at = plan.slabs * plan.slab * plan.filter_chunks() * CHUNK_BYTES;
    plan.patch_at = (int)round_up(plan.table_at + 2 * plan.steps * sizeof(uint32_t), STEP_BYTES);
    plan.by_slabs = plan.slabs, plan.by_tap_chunks = plan.tap_chunks, plan.by_group = p->n;
    plan.by_taps = plan.sides[ACROSS].taps, plan.by_depth = 2 * plan.steps;
    plan.filter_loaders = max(count_warps(knob) * WARP / (2 * plan.steps), 1);
    return plan;
}

/* Fills in `workers`. There are no blocks if one does not fit. */
static grid plan_grid(const machine *m, slab_plan &plan, const int64_t *knob) {
    int warps = count_warps(knob);
    int bytes = plan.patch_at + 2 * plan.patch_bytes;
    int resident = min(MOST_WARPS / warps, blocks_that_fit(m, bytes));
    int64_t panels = ceil_div(plan.outputs, knob[KNOB_COLS]);
    plan.workers = (uint32_t)clamp64(resident * m->processors / panels, 1, plan.tiles);
    return {resident ? panels * plan.workers : 0, warps * WARP, bytes, 0, true};
}

static const int64_t *smallest_tiling(const gpu_product *p) {
    static const int64_t narrow[] = {FEWEST_WARPS * WARP_OUTPUTS / NARROW_SLAB, NARROW_SLAB},
                         wide[] = {FEWEST_WARPS * WARP_OUTPUTS / WIDE_SLAB, WIDE_SLAB};
    return slab_of(p) == NARROW_SLAB ? narrow : wide;
}

static bool fits(const machine *m, const gpu_product *p, const int64_t *knob) {
    slab_plan plan = plan_slabs(p, knob);
    double reach = 0; /* of offsets within a tile */
    for (const side &s : plan.sides)
        reach +=
            (s.tile - 1.0) * max64(llabs(s.strides[PRODUCT_Y]), llabs(s.strides[PRODUCT_RESIDUAL]));
    return reach < INT32_MAX && plan_grid(m, plan, knob).blocks > 0;
}

static const char *refuse_sizes(const gpu_product *p) {
    const window_axis &depth = p->window[DEPTH];
    if (depth.in > 1 || depth.out > 1 || depth.taps > 1 || depth.pad != 0)
        return "it takes only one or two dimensions";
    if (p->channels == 0 || product_taps(p) == 0 || p->channels > MOST_CHANNELS)
        return "it takes a sum over 1 to 128 channels";
    if (p->batches > 1 && (p->channels != p->n || WIDE_SLAB % p->n))
        return "a group must have as many outputs as inputs, a power of two up to 32";
    for (const window_axis &a : p->window)
        if ((a.taps - 1) * a.dilation >= MOST_SPAN || a.stride > MOST_STRIDE ||
            max64(a.in, llabs(a.pad)) > MOST_SIZE)
            return "a filter spans over 32 pixels, a stride is over 4, or an axis over 2^28";
    return max64(p->m, p->batches * p->n) > MOST_SIZE ? "y is too large" : nullptr;
}

static const char *refuse(const request *r, const gpu_product *p) {
    if (p->epilogue.dtype[PRODUCT_X] == OPS_F32)
        return "it takes only f16 and bf16";
    if (const char *refusal = refuse_sizes(p))
        return refusal;
    if (p->batches * p->n % CHUNK || !has_chunks(p, PRODUCT_Y) ||
        (p->epilogue.dtype[PRODUCT_RESIDUAL] && !has_chunks(p, PRODUCT_RESIDUAL)))
        return "y and the residual must be of one type, in aligned chunks of channels";
    return fits(r->machine, p, smallest_tiling(p))
               ? nullptr
               : "the filters and a patch are too large, or y's pixels too far apart";
}

/* Of one processor, fitted to an H100. */
constexpr double STEP_CYCLES = 22, ENDING_CYCLES = 130, ACTIVATION_CYCLES = 70; /* for a warp */
constexpr double CHUNK_CYCLES = 0.35, GATHERED_CHUNK_CYCLES = 2, TILE_LATENCY = 1500;
constexpr double START_SECONDS = 5e-6;

static double cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    slab_plan plan = plan_slabs(p, knob);
    grid g = plan_grid(m, plan, knob);
    if (g.blocks == 0)
        return cost(m, p, smallest_tiling(p));
    double warp = plan.steps * STEP_CYCLES + ENDING_CYCLES +
                  (is_clamp(&p->epilogue.act) ? 0 : ACTIVATION_CYCLES);
    double tile =
        g.threads / WARP * warp +
        plan.patch_bytes / CHUNK_BYTES *
            (plan.copies_x ? CHUNK_CYCLES * plan.sides[ACROSS].stride : GATHERED_CHUNK_CYCLES);
    double filters =
        plan.table_at / CHUNK_BYTES * (plan.copies_filters ? CHUNK_CYCLES : GATHERED_CHUNK_CYCLES);
    double crowd = ceil_div(g.blocks, m->processors), rounds = ceil_div(plan.tiles, plan.workers);
    double cycles = crowd * filters + rounds * hypot(crowd * tile, TILE_LATENCY + tile / 2);
    return START_SECONDS + hypot(cycles / m->clock, cuda_memory_seconds(m, product_bytes(p)));
}

static void propose(const machine *m, const gpu_product *p, tilings *to) {
    int slab = slab_of(p), most = (int)min64(ceil_div(p->batches * p->n, slab), MOST_SLABS);
    for (int slabs = most; slabs > 0; slabs /= 2)
        for (int turns = MOST_WARPS / slabs; turns * slabs >= FEWEST_WARPS - 1; turns /= 2) {
            int64_t knob[MAX_KNOBS] = {turns * WARP_OUTPUTS / slab, slabs * slab};
            if (knob[KNOB_ROWS] <= MOST_PIXELS && fits(m, p, knob))
                offer_tiling(to, knob, m->processors, 1, cost);
        }
}

template <typename T>
static auto kernel_for(int slab) {
    return slab == NARROW_SLAB ? convolve_patches<T, NARROW_SLAB> : convolve_patches<T, WIDE_SLAB>;
}

static ops_status run(const launch *l, const gpu_product *p) {
    /* A phase of a transposed convolution may have more taps than the one that chose the tiling. */
    const int64_t *knob =
        fits(l->machine, p, l->config->knob) ? l->config->knob : smallest_tiling(p);
    slab_job job = {*p, bind_epilogue(p->epilogue, l), plan_slabs(p, knob)};
    grid g = plan_grid(l->machine, job.plan, knob);
    auto kernel = p->epilogue.dtype[PRODUCT_X] == OPS_F16 ? kernel_for<half>(job.plan.slab)
                                                          : kernel_for<bfloat>(job.plan.slab);
    return launch_kernel(l, kernel, g, job);
}

const gpu_engine few_channels_engine = {refuse, reads, true, false, propose, run};
