/* Quantizing and dequantizing on a GPU, where a thread takes a few octets of a line at a time.
 *
 *     quantize.runs     dynamic scales for rows or groups: a team measures one, and converts it
 *     quantize.octets   everything; dynamic scales take two kernels of their own first
 */
#include "cuda/any_type.cuh"
#include "cuda/streaming.cuh"

extern "C" {
#include "quantize/quantize.h"
}

#include "quantize/parameters.h"

constexpr int THREADS = 256;
constexpr int OCTETS = 4; /* that a thread converts at once */

using elements = float[OCTETS][OCTET];

using place = offsets<QUANTIZE_STRIDED>;

struct job {
    device_nest<QUANTIZE_STRIDED> lines;
    loop along;               /* a line */
    radix group_size, pieces; /* a line has so many threads, or runs */
    int64_t group_stride[QUANTIZE_STRIDED];
    void *data[QUANTIZE_NUMBER];
    ops_dtype dtype[QUANTIZE_NUMBER];
    levels all;
    bool saturates;

    job() = default;
    job(const launch *l, int64_t piece) {
        const quantize_problem *p = (const quantize_problem *)l->problem;
        along = p->elements.loops[0];
        lines = nest_of(p->elements.rank - 1, p->elements.loops + 1, QUANTIZE_Y);
        group_size = p->group_size, pieces = max64(ceil_div(along.size, piece), 1);
        memcpy(group_stride, p->group_stride, sizeof group_stride);
        for (int i = 0; i < QUANTIZE_NUMBER; i++)
            data[i] = quantize_data(l, i), dtype[i] = p->dtype[i];
        all = levels_of(dtype[QUANTIZE_Y]);
        saturates = p->saturates;
    }

    /* The offset of element i of a line, or of the parameter that it uses. */
    DEVICE int64_t offset(const place &line, int tensor, int64_t i) const {
        int64_t at = line.of[tensor] + i * along.stride[tensor];
        if (tensor < QUANTIZE_SCALE || group_stride[tensor] == 0)
            return at;
        return at +
               group_size.quotient(line.of[QUANTIZE_ALONG] + i * along.stride[QUANTIZE_ALONG]) *
                   group_stride[tensor];
    }

    DEVICE octets part(const place &line, int tensor, int64_t i, int64_t end, int64_t apart) const {
        return {dtype[tensor],        data[tensor], offset(line, tensor, i),
                along.stride[tensor], end - i,      apart};
    }

    DEVICE void load_parameters(const place &line, int tensor, int64_t i, const octets &of,
                                elements &values) const {
        if (!of.regular && along.stride[tensor]) {
            part(line, tensor, i, along.size, of.apart).load(values);
        } else {
            int64_t step = along.stride[QUANTIZE_ALONG] ? group_stride[tensor] : 0;
            grouped_values{dtype[tensor], data[tensor], offset(line, tensor, 0), step, group_size}
                .load(of, i, 0, values);
        }
    }

    /* What follows the division. */
    DEVICE void round(elements &x, const elements &zero) const {
        if (dtype[QUANTIZE_Y] == OPS_F8_E4M3) {
            EACH_ELEMENT (o, e, OCTETS) {
                float y = zero[o][e] == 0 ? x[o][e] : x[o][e] + zero[o][e];
                x[o][e] = !saturates && fabsf(y) > E4M3_OVERFLOW ? NAN : y;
            }
        } else {
            EACH_ELEMENT (o, e, OCTETS) {
                float whole = (x[o][e] == x[o][e] ? x[o][e] : 0) + WHOLE_NUMBERS - WHOLE_NUMBERS;
                x[o][e] = fminf(fmaxf(whole + zero[o][e], all.lowest), all.highest);
            }
        }
    }

    /* Returns the scale and the zero point. */
    DEVICE float2 find_parameters(reach r, bool stores, int64_t scale_at, int64_t zero_at) const {
        ops_dtype type = dtype[QUANTIZE_SCALE];
        float scale = scale_for(r, all, dtype[QUANTIZE_ZERO]);
        scale = type == OPS_F16    ? float(half(scale))
                : type == OPS_BF16 ? float(bfloat(scale))
                                   : scale;
        scale = scale == 0 ? 1 : scale;
        float zero = dtype[QUANTIZE_ZERO] ? zero_point_for(r, all, scale) : 0;
        if (stores)
            store_float(type, data[QUANTIZE_SCALE], scale_at, scale);
        if (stores && dtype[QUANTIZE_ZERO])
            store_any(dtype[QUANTIZE_ZERO], data[QUANTIZE_ZERO], zero_at, zero);
        return {scale, zero};
    }

    /* The thread's first octet, if it has one. */
    DEVICE bool locate(place &line, int64_t &i) const {
        int64_t position = thread_position();
        i = pieces.peel(position) * OCTET;
        line = lines.at(position);
        return position < lines.size && i < along.size;
    }
};

DEVICE void extend(reach &r, float x) {
    int bits = __float_as_int(x);
    r.above = max((int)r.above, bits), r.below = max((int)r.below, bits ^ INT32_MIN);
}

/* With constant types, all octets are regular, and each has one scale and zero point. */
template <bool DEQUANTIZES, ops_dtype FROM = ANY_TYPE, ops_dtype TO = ANY_TYPE>
static __global__ void __launch_bounds__(THREADS, FROM ? 4 : 2)
    convert_octets(const __grid_constant__ job j) {
    place line;
    int64_t i, apart = j.pieces.size * OCTET;
    bool has_octet = j.locate(line, i);
    follow_earlier_kernels();
    if (!has_octet)
        return;
    octets from = j.part(line, QUANTIZE_X, i, j.along.size, apart),
           to = j.part(line, QUANTIZE_Y, i, j.along.size, apart);
    if (FROM != ANY_TYPE)
        from.dtype = FROM, to.dtype = TO, from.regular = to.regular = true;
    elements x, parameter;
    from.load(x);
    j.load_parameters(line, DEQUANTIZES ? QUANTIZE_ZERO : QUANTIZE_SCALE, i, from, parameter);
    EACH_ELEMENT (o, e, OCTETS)
        x[o][e] = DEQUANTIZES ? x[o][e] - parameter[o][e] : x[o][e] / parameter[o][e];
    j.load_parameters(line, DEQUANTIZES ? QUANTIZE_SCALE : QUANTIZE_ZERO, i, from, parameter);
    if constexpr (DEQUANTIZES) {
        EACH_ELEMENT (o, e, OCTETS)
            x[o][e] *= parameter[o][e];
    } else {
        j.round(x, parameter);
    }
    to.store(x);
}

/* A maximum is the same in any order. A stale value only costs an atomic operation. */
DEVICE void raise_to(reach *shared, reach r) {
    if (r.below > shared->below)
        atomicMax(&shared->below, r.below);
    if (r.above > shared->above)
        atomicMax(&shared->above, r.above);
}

static __global__ void __launch_bounds__(THREADS)
    measure_octets(const __grid_constant__ job j, reach *reaches) {
    place line;
    int64_t i, number = -1;
    reach r = {};
    if (j.locate(line, i)) {
        float x[1][OCTET];
        octets from = j.part(line, QUANTIZE_X, i, j.along.size, 0);
        from.load(x);
        UNROLLED_FOR (e, OCTET) {
            int64_t next = j.offset(line, QUANTIZE_NUMBER, i + min((int64_t)e, from.count - 1));
            if (e > 0 && next != number)
                raise_to(reaches + number, r), r = {};
            number = next;
            extend(r, x[0][e]);
        }
    }
    unsigned alike = __match_any_sync(WHOLE_WARP, number);
    r = {__reduce_max_sync(alike, r.below), __reduce_max_sync(alike, r.above)};
    if (number >= 0 && threadIdx.x % WARP == __ffs(alike) - 1)
        raise_to(reaches + number, r);
}

static __global__ void __launch_bounds__(THREADS)
    store_parameters(const __grid_constant__ job j,
                     const __grid_constant__ device_nest<QUANTIZE_STRIDED> parameters,
                     const reach *reaches) {
    follow_earlier_kernels();
    if (thread_position() >= parameters.size)
        return;
    place at = parameters.at(thread_position());
    j.find_parameters(reaches[at.of[QUANTIZE_NUMBER]], true, at.of[QUANTIZE_SCALE],
                      at.of[QUANTIZE_ZERO]);
}

/* A team is a power of two of threads, up to the whole block. */
DEVICE reach reach_of_team(reach r, int team) {
    __shared__ reach of_warps[THREADS / WARP];
    for (int apart = 1; apart < min(team, WARP); apart *= 2) {
        r.below = max(r.below, __shfl_xor_sync(WHOLE_WARP, r.below, apart));
        r.above = max(r.above, __shfl_xor_sync(WHOLE_WARP, r.above, apart));
    }
    if (team > WARP) {
        if (threadIdx.x % WARP == 0)
            of_warps[threadIdx.x / WARP] = r;
        __syncthreads();
        for (int warp = 0; warp < team / WARP; warp++) {
            reach other = of_warps[threadIdx.x / WARP ^ warp];
            r = {max(r.below, other.below), max(r.above, other.above)};
        }
    }
    return r;
}

static __global__ void __launch_bounds__(THREADS, 2)
    quantize_runs(const __grid_constant__ job j, int64_t run, int team_bits) {
    int team = 1 << team_bits, member = threadIdx.x & (team - 1);
    int64_t position = thread_position() >> team_bits, first = j.pieces.peel(position) * run;
    bool has_run = position < j.lines.size;
    int64_t end = has_run ? min(first + run, j.along.size) : 0;
    place line = j.lines.at(position);
    follow_earlier_kernels();

    elements x, zero;
    reach r = {};
    int64_t start = first + member * OCTET, apart = team * OCTET;
    for (int64_t i = start; i < end; i += OCTETS * apart) {
        j.part(line, QUANTIZE_X, i, end, apart).load(x);
        EACH_ELEMENT (o, e, OCTETS)
            extend(r, x[o][e]);
    }
    float2 found = j.find_parameters(reach_of_team(r, team), has_run && member == 0,
                                     j.offset(line, QUANTIZE_SCALE, first),
                                     j.offset(line, QUANTIZE_ZERO, first));
    for (int64_t i = start; i < end; i += OCTETS * apart) {
        if (run > OCTETS * apart) /* or else they are still in registers */
            j.part(line, QUANTIZE_X, i, end, apart).load(x);
        EACH_ELEMENT (o, e, OCTETS)
            x[o][e] /= found.x, zero[o][e] = found.y;
        j.round(x, zero);
        j.part(line, QUANTIZE_Y, i, end, apart).store(x);
    }
}

static int team_bits_for(int64_t run) {
    int bits = 0;
    while (1 << bits < min64(ceil_div(run, OCTETS * OCTET), THREADS))
        bits++;
    return bits;
}

static void propose_runs(const request *r, offers *to) {
    constexpr double TURN_SECONDS = 1e-6; /* for a thread to load its octets, twice */
    const quantize_problem *p = (const quantize_problem *)r->problem;
    int64_t run = run_of_a_scale(p), turns = ceil_div(run, OCTETS * OCTET << team_bits_for(run));
    config c = {};
    c.seconds = CUDA_LAUNCH_SECONDS +
                fmax(cuda_memory_seconds(r->machine, quantize_bytes(p)), turns * TURN_SECONDS);
    offer(to, &c);
}

static ops_status run_runs(const launch *l) {
    int64_t run = run_of_a_scale((const quantize_problem *)l->problem);
    job j(l, run);
    int bits = team_bits_for(run);
    int64_t blocks = ceil_div(j.lines.size * j.pieces.size, THREADS >> bits);
    return launch_kernel(l, quantize_runs, early_grid(blocks, THREADS), j, run, bits);
}

static void propose_octets(const request *r, offers *to) {
    const quantize_problem *p = (const quantize_problem *)r->problem;
    config c = {};
    c.seconds = CUDA_LAUNCH_SECONDS + cuda_memory_seconds(r->machine, quantize_bytes(p));
    if (p->dynamic) {
        c.shared_bytes = nest_size(&p->parameters, 0) * sizeof(reach);
        c.seconds = 2 * (c.seconds + CUDA_LAUNCH_SECONDS);
    }
    offer(to, &c);
}

static ops_status find_dynamic_scales(const launch *l) {
    const nest &parameters = ((const quantize_problem *)l->problem)->parameters;
    job j(l, OCTET);
    reach *reaches = (reach *)l->shared;
    TRY(cuda_status("clearing the workspace",
                    cudaMemsetAsync(reaches, 0, l->config->shared_bytes, (cudaStream_t)l->stream)));
    TRY(launch_kernel(l, measure_octets, {ceil_div(j.lines.size * j.pieces.size, THREADS), THREADS},
                      j, reaches));
    return launch_kernel(l, store_parameters,
                         early_grid(ceil_div(nest_size(&parameters, 0), THREADS), THREADS), j,
                         parameters, reaches);
}

static bool has_regular_integers(const launch *l) {
    const quantize_problem *p = (const quantize_problem *)l->problem;
    const loop *loops = p->elements.loops;
    const int64_t *step = loops[0].stride;
    int64_t steps = loops[0].size | (lines_have_groups(p) ? p->group_size : 0);
    for (int i = 1; i < p->elements.rank; i++)
        steps |= loops[i].stride[QUANTIZE_X] | loops[i].stride[QUANTIZE_Y];
    ops_dtype narrow = p->dtype[QUANTIZE_X];
    return (is_int8(narrow) || is_4_bits(narrow)) && step[QUANTIZE_X] == 1 &&
           step[QUANTIZE_Y] == 1 && !step[QUANTIZE_SCALE] && !step[QUANTIZE_ZERO] &&
           steps % OCTET == 0 &&
           ((uintptr_t)l->data[QUANTIZE_X] | (uintptr_t)l->data[QUANTIZE_Y]) % CHUNK_BYTES == 0;
}

static ops_status run_octets(const launch *l) {
    const quantize_problem *p = (const quantize_problem *)l->problem;
    if (l->config->shared_bytes)
        TRY(find_dynamic_scales(l));
    auto kernel = p->dequantizes ? convert_octets<true> : convert_octets<false>;
    if (p->dequantizes && has_regular_integers(l))
        kernel =
            with_integer_and_float(p->dtype[QUANTIZE_X], p->dtype[QUANTIZE_Y], [](auto a, auto b) {
                return &convert_octets<true, decltype(a)::dtype, decltype(b)::dtype>;
            });
    job j(l, OCTETS * OCTET);
    return launch_kernel(l, kernel,
                         early_grid(ceil_div(j.lines.size * j.pieces.size, THREADS), THREADS), j);
}

static const solver runs = {"quantize.runs", refuse_unless_runs, propose_runs, run_runs};
static const solver octets = {"quantize.octets", nullptr, propose_octets, run_octets};
static const solver float_octets = {"dequantize.octets", nullptr, propose_octets, run_octets};
static const solver *const quantizing[] = {&runs, &octets, nullptr};
static const solver *const dequantizing[] = {&float_octets, nullptr};

const solver_list quantize_cuda_solvers = {check_quantize_types, quantizing};
const solver_list dequantize_cuda_solvers = {check_quantize_types, dequantizing};
