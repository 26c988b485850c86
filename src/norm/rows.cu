/* norm.cuda_rows: layernorm and RMSnorm. A team of threads holds a row in registers for the passes
 * that find the mean and the variance, so that memory sees one read and one write. */
#include "norm/statistics.cuh"

namespace {

/* What the largest block can have; and the fewest that hold a row and its scale without spills. */
constexpr int MOST_REGISTERS = 65536 / TEAM_THREADS, CHUNK_REGISTERS = 80;

struct rows_job {
    norm_job norm;
    row_shape shape;
    int64_t stride[NEST_TENSORS]; /* along a row */
};

/* Combines each value with its element of a scale or a shift, whose type is T or f32. */
template <typename T, int N, typename Combine>
DEVICE void apply(const rows_job &job, int tensor, int64_t row, const row_share<N> &share,
                  float (&values)[ROW_VALUES], Combine combine) {
    auto apply_as = [&](auto *data) {
        UNROLLED_FOR (run, share.RUNS) {
            float terms[N] = {};
            if (share.has(run))
                load_floats(share.address(data + row, job.stride[tensor], run), terms);
            UNROLLED_FOR (i, N)
                values[run * N + i] = combine(values[run * N + i], terms[i]);
        }
    };
    if (!job.norm.data[tensor])
        return;
    if (sizeof(T) < sizeof(float) && job.norm.dtype[tensor] == OPS_F32) {
        apply_as((const float *)job.norm.data[tensor]);
    } else if constexpr (N == 1) {
        apply_as((const T *)job.norm.data[tensor]);
    } else { /* the usual case, with all loads under way at once */
        float terms[ROW_VALUES];
        share.load((const T *)job.norm.data[tensor] + row, 1, terms);
        UNROLLED_FOR (i, ROW_VALUES)
            values[i] = combine(values[i], terms[i]);
    }
}

template <typename T, int N, bool LONG>
__global__ __maxnreg__(LONG || N == 1 ? MOST_REGISTERS : CHUNK_REGISTERS) void normalize_rows(
    const __grid_constant__ rows_job job) {
    const norm_job &n = job.norm;
    team t(job.shape.team);
    const int64_t length = t.index < n.groups.size ? job.shape.length : 0;
    const int64_t segments = LONG ? job.shape.segments : 1;
    const bool centred = n.kind == OPS_KIND_LAYERNORM;
    /* Taking apart a nest while a row is in registers would spill it, so chunks need one loop. */
    auto row_at = [&](int tensor) {
        return N > 1 ? t.index * n.groups.strides[0][tensor] : n.groups.at(t.index).of[tensor];
    };
    auto row = [&](int tensor) { return (T *)n.data[tensor] + row_at(tensor); };
    auto plus = [](float a, float b) { return a + b; };
    float values[ROW_VALUES];
    auto load = [&](const row_share<N> &share) {
        share.load(row(NORM_X), job.stride[NORM_X], values);
        if (n.data[NORM_RESIDUAL])
            apply<T>(job, NORM_RESIDUAL, row_at(NORM_RESIDUAL), share, values, plus);
    };
    follow_earlier_kernels();

    float mean = 0;
    for (int64_t segment = 0; segment < segments && (centred || !LONG); segment++) {
        load({t, length, segment});
        UNROLLED_FOR (i, ROW_VALUES)
            mean += values[i];
    }
    mean = centred ? t.sum(mean) / (float)job.shape.length : 0;

    deviations spread = {};
    for (int64_t segment = 0; segment < segments; segment++) {
        row_share<N> share(t, length, segment);
        if (LONG)
            load(share);
        UNROLLED_FOR (i, ROW_VALUES)
            spread.add(share.has(i / N) ? values[i] - mean : 0);
    }
    float inv_std = n.inv_std(total_of(t, spread).settle((float)job.shape.length, centred, mean));
    if (t.member == 0 && length && (n.data[NORM_MEAN] || n.data[NORM_INV_STD])) {
        n.store(NORM_MEAN, row_at(NORM_MEAN), mean);
        n.store(NORM_INV_STD, row_at(NORM_INV_STD), inv_std);
    }

    for (int64_t segment = 0; segment < segments; segment++) {
        row_share<N> share(t, length, segment);
        if (LONG)
            load(share);
        if (n.data[NORM_SUM])
            share.store(row(NORM_SUM), job.stride[NORM_SUM], values);
        UNROLLED_FOR (i, ROW_VALUES)
            values[i] = (values[i] - mean) * inv_std;
        apply<T>(job, NORM_SCALE, row_at(NORM_SCALE), share, values,
                 [](float a, float b) { return a * b; });
        apply<T>(job, NORM_SHIFT, row_at(NORM_SHIFT), share, values, plus);
        share.store(row(NORM_Y), job.stride[NORM_Y], values);
    }
}

const char *refuse(const request *r) {
    const norm_problem *p = (const norm_problem *)r->problem;
    if (!is_row_norm(p->kind))
        return "it is for layernorm and RMSnorm";
    return p->members.rank == 1 && p->members.loops[0].size > 0
               ? NULL
               : "a group must be one run of evenly spaced elements";
}

void propose(const request *r, offers *to) {
    const norm_problem *p = (const norm_problem *)r->problem;
    offer_streaming(r, to, has_row_chunks(r), 2 * norm_elements(p), p->dtype[NORM_X]);
}

ops_status run(const launch *l) {
    const norm_problem *p = (const norm_problem *)l->problem;
    const loop &along = p->members.loops[0];
    rows_job job = {l, {l->machine, along.size, llabs(along.stride[NORM_X]) > 1}};
    memcpy(job.stride, along.stride, sizeof job.stride);
    return with_access(p->dtype[NORM_X], l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int N = decltype(width)::value;
        return launch_kernel(
            l, job.shape.segments > 1 ? normalize_rows<T, N, true> : normalize_rows<T, N, false>,
            job.shape.team.grid_for(job.norm.groups.size), job);
    });
}

} // namespace

const solver norm_cuda_rows = {"norm.cuda_rows", refuse, propose, run};
