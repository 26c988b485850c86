/* What the CUDA solvers of attention share: a call's operands, and splitting its keys.
 *
 * Where the queries alone would leave the GPU idle, each block takes one stretch of the keys and
 * writes a partial result, and a second kernel merges those. */
#ifndef OPS_ATTENTION_JOB_CUH
#define OPS_ATTENTION_JOB_CUH

#include "cuda/index.cuh"
#include "cuda/types.cuh"

#include <cfloat>
#include <cmath>

extern "C" {
#include "attention/attention.h"

extern const solver attention_cuda_wgmma, attention_cuda_mma, attention_cuda_f32,
    attention_cuda_general;
}

enum { KNOB_SPLITS };

/* All kernels but the general one count rows and keys in an int. */
constexpr int LONGEST_SEQUENCE = 1 << 30;

/* One row of a group. */
struct query {
    int64_t batch, head, token;
};

struct attention_job {
    attention_problem p;
    void *data[ATTENTION_BACKWARD_OPERANDS];
    radix kv_heads, group_heads;
    int splits;
    /* For each row of each group, and then each stretch: the largest score with the total of
     * exp(score - largest), and v_dim sums of those weights times the values. */
    float2 *statistics;
    float *sums;

    DEVICE query query_at(int64_t group, int64_t row) const {
        int64_t kv_head = kv_heads.peel(group), member = group_heads.peel(row);
        return {group, kv_head * p.group_heads + member, row};
    }
    DEVICE int64_t offset(int operand, query q) const {
        return token_offset(&p.layout[operand], q.batch, q.head, q.token);
    }
    template <typename T>
    DEVICE T *row(int operand, query q) const {
        return (T *)data[operand] + offset(operand, q);
    }
    /* The first row of k or v. */
    template <typename T>
    DEVICE const T *keys(int operand, int64_t group) const {
        int64_t kv_head = kv_heads.peel(group);
        return row<T>(operand, {group, kv_head, 0});
    }
    DEVICE int64_t length(int64_t group) const {
        kv_heads.peel(group);
        return key_length(&p, data[ATTENTION_KEY_LENGTHS], group);
    }
    DEVICE int64_t partial(int64_t group, int64_t row, int split) const {
        return (group * p.group_rows + row) * splits + split;
    }
    /* One stretch of the first `keys` keys, cut at multiples of UNIT. */
    template <int UNIT>
    DEVICE range stretch(int64_t keys, int split) const {
        int64_t units = (keys + UNIT - 1) / UNIT,
                each = splits > 1 ? (units + splits - 1) / splits : units;
        int64_t first = min(split * each * UNIT, keys);
        return {first, min(each * UNIT, keys - first)};
    }
    /* What the mask adds to a score; `start` is the query's offset in it. */
    DEVICE float mask_at(int64_t start, int64_t key) const {
        const head_layout &layout = p.layout[ATTENTION_MASK];
        int64_t at = start + key * layout.col;
        if (layout.dtype == OPS_BOOL)
            return ((const uint8_t *)data[ATTENTION_MASK])[at] ? 0 : -INFINITY;
        return load_float(layout.dtype, data[ATTENTION_MASK], at);
    }
    DEVICE void store_lse(query q, float2 statistic) const {
        if (data[ATTENTION_LSE])
            *row<float>(ATTENTION_LSE, q) = statistic.x + logf(statistic.y);
    }
};

DEVICE float normalized(float sum, float total) {
    return total == 0 ? 0 : sum / total;
}

attention_job bind_attention(const launch *l);

/* How a kernel fills the GPU without splitting. */
struct split_model {
    int64_t blocks;
    int resident;           /* blocks on one processor */
    double seconds_per_key; /* of a block, on a full processor */
};

/* Offers `base` with each number of stretches that is worth trying. */
void offer_splits(const request *r, offers *to, config base, split_model model);

/* Follows a kernel that wrote partial results, if it did. */
ops_status merge_stretches(const launch *l, const attention_job &job);

/* Why kernels that read rows in chunks of 16 bytes cannot serve a call, or null. */
const char *refuse_unless_chunks(const request *r);

/* Why tensor cores cannot serve a call, or null. */
const char *refuse_tensor_cores(const request *r);

#endif
