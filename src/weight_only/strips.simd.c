/* Arithmetic on strips: sums += a * (values - zero) * scale, or the weights alone as f32.
 *
 * A field of a word becomes its float in two operations. With all exponent bits set, one AND keeps
 * the field and an exponent at which its last bit is worth 1:
 *
 *     word | exponent   s 11111111 xxxxxxx dddd cccc bbbb aaaa
 *     & mask            0 10010010 0000000 0000 0000 bbbb 0000    = 2^19 + b
 *
 * and subtracting 2^19 plus the zero point is exact. The upper half of the word follows, loaded
 * from two bytes further on. The scale multiplies the sum of a piece of the depth that lies within
 * one group.
 *
 * Registers: up to 8 sums (4 strips by 2 rows, or 2 by 4), the strips' words, and 4 masks. */
#include "weight_only/words.h"

#include <math.h>

enum {
    LONGEST_PIECE = 256, /* each is summed from zero */
    HALF_BITS = 8 * HALF_BYTES,
    HALF_FIELDS = 4, /* at most */
    AHEAD_BYTES = 1024,
    GROUPS_AHEAD = 12
};

#define EACH_OF(i, count, most)                                                                    \
    UNROLLED_FOR (i, most)                                                                         \
        if ((i) < (count))

/* How values are stored; kernels take it as a constant. */
typedef struct coding {
    int bits;
    ops_dtype float_type; /* for 16 bits */
    bool float_zeros;     /* they cannot be subtracted together with the power of two */
} coding;

/* Calls function(coding, ...) with the strips' own. */
#define WITH_CODING(b, function, ...)                                                              \
    ((b)->value_type == OPS_F16    ? function((coding){16, OPS_F16}, __VA_ARGS__)                  \
     : (b)->value_type == OPS_BF16 ? function((coding){16, OPS_BF16}, __VA_ARGS__)                 \
     : is_4_bits((b)->value_type)  ? function((coding){4}, __VA_ARGS__)                            \
                                   : function((coding){8}, __VA_ARGS__))

/* The power of two beside which field `index` of a half word counts in ones. */
SIMD_INLINE vf field_base(int bits, int index) {
    return vf_set((float)(1 << (23 - index * bits)));
}

/* Hides what a pointer points at. Otherwise GCC folds the OR into each AND, which makes two
 * operations of it, and keeps constants in the registers that the sums need. */
#define CONCEAL(pointer) __asm__("" : "+r"(pointer))

typedef struct masks {
    vwords exponent, field[HALF_FIELDS];
} masks;

SIMD_INLINE masks masks_of(int bits) {
    masks m = {(vwords)vf_set(INFINITY)};
    EACH_OF (i, bits < 16 ? HALF_BITS / bits : 0, HALF_FIELDS)
        m.field[i] = (vwords)field_base(bits, i) | ((1U << bits) - 1) << i * bits;
    return m;
}

/* One group's parameters, in one strip. */
typedef struct parameters {
    vf offsets[HALF_FIELDS]; /* what each field's base and an integer zero point come to */
    vf zero;
} parameters;

SIMD_INLINE vf row_of(ops_dtype dtype, const char *rows, int64_t row, float absent) {
    return dtype ? vf_load_as(dtype, float_at(dtype, rows, row * LANES)) : vf_set(absent);
}

SIMD_INLINE void set_zero(coding c, parameters *to, vf zero, vf bias) {
    if (c.float_zeros)
        to->zero = zero;
    EACH_OF (i, c.bits < 16 ? HALF_BITS / c.bits : 0, HALF_FIELDS)
        to->offsets[i] =
            vf_add(vf_add(field_base(c.bits, i), bias), c.float_zeros ? vf_zero() : zero);
}

/* Depth `i` of the step that starts at `values`, less the zero point. A step is one vector. */
SIMD_INLINE vf weight_at(coding c, const char *values, int i, const masks *m,
                         const parameters *of) {
    int fields = HALF_BITS / c.bits;
    vwords half = load_words(values + i / fields * HALF_BYTES) | m->exponent;
    vf w = c.bits == 16 ? vf_load_as(c.float_type, values + i * sizeof(vf) / 2)
                        : vf_sub((vf)(half & m->field[i % fields]), of->offsets[i % fields]);
    return c.float_zeros ? vf_sub(w, of->zero) : w;
}

/* The same for any depth of any strip, counted from the first that is held. */
static vf any_weight(const strips *b, int64_t at, int64_t depth, vf zero) {
    if (is_float(b->value_type))
        return vf_sub(row_of(b->value_type, b->values + at, depth, 0), zero);
    int bits = is_4_bits(b->value_type) ? 4 : 8, per_word = WORD_BITS / bits;
    vf stored = field_of(load_words(b->values + at + depth / per_word * sizeof(vf)), bits,
                         depth % per_word);
    return vf_sub(vf_sub(stored, vf_set((float)bias_of(b->value_type))), zero);
}

/* Depths within one group, counted from the first that are held: whole steps, or less than one. */
typedef struct piece {
    int64_t first, count, group;
    int64_t group_end, end;
} piece;

SIMD_INLINE piece before_pieces(const strips *b, range depth) {
    int64_t group = depth.first / b->group_size, first = depth.first - b->first_depth;
    return (piece){first, 0, group - b->first_group, (group + 1) * b->group_size - b->first_depth,
                   first + depth.count};
}

SIMD_INLINE bool next_piece(const strips *b, int step, piece *p) {
    p->first += p->count;
    if (p->first == p->group_end)
        p->group++, p->group_end += b->group_size;
    int64_t count = min64(min64(p->group_end, p->end) - p->first, LONGEST_PIECE);
    int64_t misfit = p->first & (step - 1);
    p->count = misfit || count < step ? min64(count, step - misfit) : count & -step;
    return count > 0;
}

/* Some rows of a, with the columns of `a` counted as a piece's depths are, times some strips. */
typedef struct tile {
    const strips *b;
    matrix a, sums;
    int64_t a_first;
    int64_t at[STRIPS_AT_ONCE]; /* where there are fewer strips, the last repeats */
    int strips;
} tile;

static void add_part_of_step(const tile *t, int rows, piece p) {
    const strips *b = t->b;
    for (int s = 0; s < t->strips; s++) {
        vf zero = row_of(b->zero_type, b->zeros + t->at[s], p.group, 0);
        vf scale = row_of(b->scale_type, b->scales + t->at[s], p.group, 1);
        for (int r = 0; r < rows; r++) {
            vf sum = vf_zero();
            for (int64_t i = p.first; i < p.first + p.count; i++)
                sum = vf_fma(vf_set(t->a.data[r * t->a.row + i - t->a_first]),
                             any_weight(b, t->at[s], i, zero), sum);
            float *total = matrix_at(t->sums, r, (int64_t)s * LANES).data;
            vf_store(total, vf_fma(sum, scale, vf_load(total)));
        }
    }
}

SIMD_INLINE int strips_for(int rows) {
    return rows <= 2 || REGISTERS > 16 ? STRIPS_AT_ONCE : STRIPS_AT_ONCE / 2;
}

SIMD_INLINE void add_steps(coding c, int rows, const tile *t, piece p, const masks *m,
                           const parameters *of, vf sums[][STRIPS_AT_ONCE]) {
    const int step = WORD_BITS / c.bits, width = strips_for(rows);
    const char *values[STRIPS_AT_ONCE];
    EACH_OF (s, width, STRIPS_AT_ONCE)
        values[s] = t->b->values + t->at[s] + (uint64_t)p.first / step * sizeof(vf);
    const float *a = t->a.data + (p.first - t->a_first);
    for (const float *end = a + p.count; a < end; a += step) {
        CONCEAL(m);
        CONCEAL(of);
        EACH_OF (s, width, STRIPS_AT_ONCE) {
            CONCEAL(values[s]);
            prefetch_floats((const float *)values[s], AHEAD_BYTES, 1);
        }
        EACH_OF (i, step, WORD_DEPTH) {
            vf w[STRIPS_AT_ONCE];
            EACH_OF (s, width, STRIPS_AT_ONCE)
                w[s] = weight_at(c, values[s], i, m, &of[s]);
            EACH_OF (r, rows, ROWS_AT_ONCE)
                EACH_OF (s, width, STRIPS_AT_ONCE)
                    sums[r][s] = vf_fma(vf_set(a[r * t->a.row + i]), w[s], sums[r][s]);
        }
        EACH_OF (s, width, STRIPS_AT_ONCE)
            values[s] += sizeof(vf);
    }
}

SIMD_INLINE void add_scaled(ops_dtype scale_type, int rows, int count, const tile *t,
                            const char *scales, int64_t group, vf sums[][STRIPS_AT_ONCE]) {
    EACH_OF (s, count, STRIPS_AT_ONCE) {
        vf scale = row_of(scale_type, scales + t->at[s], group, 1);
        EACH_OF (r, rows, ROWS_AT_ONCE) {
            float *total = t->sums.data + r * t->sums.row + s * LANES;
            vf_store(total, vf_fma(sums[r][s], scale, vf_load(total)));
        }
    }
}

/* A group's parameters are less than a line, so strips take turns to fetch those of several. */
SIMD_INLINE void prefetch_parameters(ops_dtype dtype, const char *rows, int64_t group) {
    const int row_bytes = LANES * (int)float_bytes(dtype);
    prefetch_floats((const void *)rows, (group + GROUPS_AHEAD) * row_bytes,
                    STRIPS_AT_ONCE * row_bytes / (int)sizeof(float));
}

/* One row times whole groups of 4 bits in a full tile, from that of `p` on. This is a language
 * model's decoding, where short groups leave no time for the bookkeeping of pieces. */
SIMD_INLINE void add_groups_as(ops_dtype scale_type, bool has_zeros, const tile *given, piece p,
                               int64_t groups) {
    const coding c = {4};
    const strips b = *given->b;
    tile t = *given;
    t.b = &b;
    const vf bias = vf_set((float)bias_of(b.value_type));
    const masks m = masks_of(c.bits);
    parameters of[STRIPS_AT_ONCE];
    UNROLLED_FOR (s, STRIPS_AT_ONCE)
        set_zero(c, &of[s], vf_zero(), bias);
    for (const int64_t end = p.group + groups; p.group < end; p.group++, p.first += p.count) {
        vf sums[1][STRIPS_AT_ONCE] = {0};
        const int64_t turn = given->at[p.group & (STRIPS_AT_ONCE - 1)];
        prefetch_parameters(scale_type, b.scales + turn, p.group);
        if (has_zeros) {
            prefetch_parameters(OPS_BF16, b.zeros + turn, p.group);
            UNROLLED_FOR (s, STRIPS_AT_ONCE)
                set_zero(c, &of[s], row_of(OPS_BF16, b.zeros + t.at[s], p.group, 0), bias);
        }
        add_steps(c, 1, &t, p, &m, of, sums);
        add_scaled(scale_type, 1, STRIPS_AT_ONCE, &t, b.scales, p.group, sums);
    }
}

static __attribute__((noinline)) void add_groups(const tile *t, piece p, int64_t groups) {
    if (t->b->zero_type)
        WITH_FLOAT_TYPE(t->b->scale_type, add_groups_as, true, t, p, groups);
    else
        WITH_FLOAT_TYPE(t->b->scale_type, add_groups_as, false, t, p, groups);
}

SIMD_INLINE void multiply_tile(coding c, int rows, const tile *given, range depth) {
    const tile t = *given;
    const strips b = *t.b;
    const int step = WORD_BITS / c.bits, width = strips_for(rows);
    const coding with_floats = {c.bits, c.float_type, true};
    const vf bias = vf_set((float)bias_of(b.value_type));
    const masks m = masks_of(c.bits);
    parameters of[STRIPS_AT_ONCE];
    EACH_OF (s, width, STRIPS_AT_ONCE)
        set_zero(c, &of[s], vf_zero(), bias);

    for (piece p = before_pieces(&b, depth); next_piece(&b, step, &p);) {
        if (p.count < step) {
            add_part_of_step(given, rows, p);
            continue;
        }
        if (c.bits == 4 && rows == 1 && p.count == b.group_size && t.strips == width &&
            b.scale_type && b.zero_type != OPS_F32) {
            const int64_t more = (p.end - p.group_end) / p.count;
            add_groups(given, p, more + 1);
            p.group += more, p.first += more * p.count, p.group_end += more * p.count;
            continue;
        }
        vf sums[ROWS_AT_ONCE][STRIPS_AT_ONCE] = {0};
        if (b.scale_type)
            prefetch_parameters(b.scale_type, b.scales + given->at[p.group & (width - 1)], p.group);
        if (b.zero_type)
            prefetch_parameters(b.zero_type, b.zeros + given->at[p.group & (width - 1)], p.group);
        if (b.zero_type == OPS_F32) {
            EACH_OF (s, width, STRIPS_AT_ONCE)
                of[s].zero = row_of(OPS_F32, b.zeros + t.at[s], p.group, 0);
            add_steps(with_floats, rows, &t, p, &m, of, sums);
        } else {
            EACH_OF (s, b.zero_type ? width : 0, STRIPS_AT_ONCE)
                set_zero(c, &of[s], row_of(OPS_BF16, b.zeros + t.at[s], p.group, 0), bias);
            add_steps(c, rows, &t, p, &m, of, sums);
        }
        add_scaled(b.scale_type, rows, (int)min64(width, t.strips), &t, b.scales, p.group, sums);
    }
}

#define TILE_OF(rows)                                                                              \
    static void tile_of_##rows(const tile *t, range depth) {                                       \
        WITH_CODING(t->b, multiply_tile, rows, t, depth);                                          \
    }
TILE_OF(1)
TILE_OF(2)
TILE_OF(3)
TILE_OF(4)

static void multiply(matrix sums, matrix a, int64_t rows, const strips *b, int64_t cols,
                     range depth) {
    static void (*const tiles[])(const tile *, range) = {tile_of_1, tile_of_2, tile_of_3,
                                                         tile_of_4};
    int64_t passes = ceil_div(rows, ROWS_AT_ONCE), count = ceil_div(cols, LANES);
    for (int64_t block = 0; block < count; block += STRIPS_AT_ONCE)
        for (int64_t pass = 0; pass < passes; pass++) {
            range own = split_evenly(rows, 1, passes, pass);
            int64_t width = strips_for((int)own.count), end = min64(block + STRIPS_AT_ONCE, count);
            for (int64_t first = block; first < end; first += width) {
                tile t = {b, matrix_at(a, own.first, 0), matrix_at(sums, own.first, first * LANES),
                          depth.first - b->first_depth, .strips = (int)min64(width, end - first)};
                UNROLLED_FOR (s, STRIPS_AT_ONCE)
                    t.at[s] = min64(first + s, end - 1) * b->stride;
                tiles[own.count - 1](&t, depth);
            }
        }
}

/* One strip, to rows that are `row` floats apart. Meanwhile it prefetches as many depths more. */
SIMD_INLINE void unpack_strip(coding c, float *to, int64_t row, const strips *b, int64_t at,
                              range depth) {
    const int step = WORD_BITS / c.bits;
    const vf bias = vf_set((float)bias_of(b->value_type));
    const masks own = masks_of(c.bits), *m = &own;
    CONCEAL(m);
    for (piece p = before_pieces(b, depth); next_piece(b, step, &p);) {
        vf zero = row_of(b->zero_type, b->zeros + at, p.group, 0);
        vf scale = row_of(b->scale_type, b->scales + at, p.group, 1);
        const char *values = b->values + at + p.first / step * sizeof(vf);
        parameters of;
        set_zero((coding){c.bits, c.float_type, true}, &of, zero, bias);
        for (int64_t i = 0; p.count < step && i < p.count; i++, to += row)
            vf_store(to, vf_mul(any_weight(b, at, p.first + i, zero), scale));
        for (int64_t left = p.count / step; left > 0; left--, values += sizeof(vf)) {
            vf w[WORD_DEPTH];
            prefetch_floats((const float *)values, depth.count / step * sizeof(vf), 1);
            EACH_OF (i, step, WORD_DEPTH)
                w[i] = weight_at((coding){c.bits, c.float_type, true}, values, i, m, &of);
            EACH_OF (i, step, WORD_DEPTH)
                vf_store(to, vf_mul(w[i], scale)), to += row;
        }
    }
}

static void unpack(panels to, int64_t first, const strips *b, int64_t cols, range depth) {
    for (int64_t j = first, at = 0; j < first + cols; j += LANES, at += b->stride)
        WITH_CODING(b, unpack_strip, to.data + j / to.width * to.stride + j % to.width, to.width, b,
                    at, depth);
}

const strip_kernels SIMD_NAME(strip_kernels) = {multiply, unpack};
