#include "gemm/product.h"

#include "core/parallel.h"
#include "gemm/sparse.h"
#include "gemm/thin.h"

/* Rows that are copied before the kernel, or finished after it, go in chunks that stay in cache.
 * The last chunk takes up to half as many more. */
enum { LONGEST_CHUNK = CHUNK_ROWS * 3 / 2 };

static int64_t panel_width(const machine *m, const int64_t *knob) {
    return knob[KNOB_VECTORS] * m->lanes;
}

/* Short rows use all the sets of a cache anyway, and without gaps they are copied as one. */
static int64_t copied_a_row(const int64_t *knob) {
    const int64_t shortest_spread = 256;
    if (knob[KNOB_A_SOURCE] == A_RESIDENT)
        return CHUNK_STRIDE;
    return knob[KNOB_DEPTH] < shortest_spread ? knob[KNOB_DEPTH] : odd_lines(knob[KNOB_DEPTH]);
}

static int64_t copied_a_bytes(const int64_t *knob, int64_t rows) {
    return copies_a(knob) * min64(rows, LONGEST_CHUNK) * copied_a_row(knob) * 4;
}

/* B in place still needs its last columns packed, if they do not fill a vector. */
static int64_t packed_b_bytes(const machine *m, const int64_t *knob, int64_t cols) {
    int64_t packed_cols = knob[KNOB_B_SOURCE] == B_PACK_NOW   ? cols
                          : knob[KNOB_B_SOURCE] == B_IN_PLACE ? 1
                                                              : 0;
    return round_up(packed_cols, panel_width(m, knob)) * knob[KNOB_DEPTH] * 4;
}

static int64_t thin_b_bytes(const int64_t *knob, int64_t cols) {
    return knob[KNOB_A_SOURCE] == A_THIN ? cols * knob[KNOB_DEPTH] * 4 : 0;
}

int64_t product_slot_bytes(const machine *m, const int64_t *knob, int64_t rows, int64_t cols,
                           bool keeps_sums) {
    return 3 * slot_part(rows * 8) + slot_part(copied_a_bytes(knob, rows)) +
           slot_part(packed_b_bytes(m, knob, cols)) + slot_part(thin_b_bytes(knob, cols)) +
           (keeps_sums ? rows * round_up(cols, m->lanes) * 4 : 0);
}

void product_part(const launch *l, int64_t m, int64_t n, int64_t index, range *rows, range *cols) {
    const int64_t *knob = l->config->knob;
    int64_t row_parts = knob[KNOB_ROW_PARTS], col_parts = knob[KNOB_COL_PARTS];
    /* Neighbouring tasks share the larger operand, so that each worker reads only its own part. */
    int64_t row_part = m > n ? index / col_parts : index % row_parts;
    int64_t col_part = m > n ? index % col_parts : index / row_parts;
    *rows =
        split_evenly(m, TILE_ROWS(l->machine->registers, knob[KNOB_VECTORS]), row_parts, row_part);
    *cols = split_evenly(n, panel_width(l->machine, knob), col_parts, col_part);
}

void product_start(product *p, const launch *l, int64_t rows, int64_t cols, void *slot) {
    p->machine = l->machine, p->knob = l->config->knob;
    p->rows = rows, p->cols = cols,
    p->sums_row = (cols + l->machine->lanes - 1) & -l->machine->lanes;
    p->slot = slot;
    p->a.at = take_from_slot(&p->slot, rows * 8);
    p->out.y.at = take_from_slot(&p->slot, rows * 8);
    p->out.residual.at = take_from_slot(&p->slot, rows * 8);
    p->raw = NULL, p->unpack = NULL;
    p->resume = false, p->run_count = 0, p->depth = 0;
}

void product_sum_nothing(product *p) {
    p->a = p->out.y; /* any addresses will do, since no run reads them */
    p->b = float_view(p->out.y.data, 0);
}

/* Packs the stretch's rows of B from column `first` on, and gives the block that reads them. */
static tile_block pack_b(const product *p, tile_block block, int64_t first, float *to, run *runs) {
    int64_t width = panel_width(p->machine, p->knob), packed_rows = 0;
    for (int i = 0; i < p->run_count; i++) {
        view from = view_from(p->b, p->runs[i].b_offset + first * p->b.col);
        panels part = {to + packed_rows * width, width, p->depth * width};
        if (p->unpack)
            p->unpack(p->unpack_state, part, (range){p->runs[i].b_offset, p->runs[i].length});
        else
            SIMD_PICK(copy_kernels, p->machine)
                ->pack(part, from, p->runs[i].length, p->cols - first);
        runs[i] = (run){block.runs[i].a_offset, packed_rows * width, p->runs[i].length};
        packed_rows += p->runs[i].length;
    }
    block.b = to, block.b_row = width, block.b_panel = p->depth * width;
    block.runs = runs, block.cols = p->cols - first;
    return block;
}

/* Copies a chunk of rows of A, each run after the one before. */
static row_list copy_a(const product *p, range rows, float *to, int64_t *at) {
    int64_t stride = copied_a_row(p->knob);
    for (int64_t i = 0, span; i < rows.count; i += span) {
        view from = even_rows(p->a, rows.first + i, rows.count - i, &span);
        float *place = to + i * stride;
        for (const run *r = p->runs; r < p->runs + p->run_count; place += r++->length)
            SIMD_PICK(copy_kernels, p->machine)
                ->copy(float_view(place, stride), view_from(from, r->a_offset), span, r->length);
    }
    for (int64_t i = 0; i < rows.count; i++)
        at[i] = i * stride;
    return (row_list){to, at, 1};
}

/* The stretch's runs as they lie in that copy. */
static const run *copied_runs(const product *p, run *runs) {
    for (int64_t i = 0, offset = 0; i < p->run_count; offset += p->runs[i++].length)
        runs[i] = (run){offset, p->runs[i].b_offset, p->runs[i].length};
    return runs;
}

/* The blocks that cover the columns: one, or B in place and then its packed last columns. */
typedef struct stretch {
    tile_block blocks[2];
    int count;
    run copied_runs[MAX_RUNS], packed_runs[MAX_RUNS];
} stretch;

/* Whether A, over all tasks, is unlikely to stay in L2. */
static bool a_is_large(const product *p, bool last) {
    int64_t bytes = p->rows * p->knob[KNOB_ROW_PARTS] * p->depth * 4;
    return p->rows > CHUNK_ROWS && (last && !p->resume ? bytes : 4 * bytes) > p->machine->l2_bytes;
}

static bool y_is_large(const product *p) {
    enum { L2_MULTIPLE = 8 };
    int64_t tasks = p->knob[KNOB_ROW_PARTS] * p->knob[KNOB_COL_PARTS];
    return p->rows * p->cols * tasks * 4 > L2_MULTIPLE * p->machine->l2_bytes;
}

/* Whether a B of one stretch fits L2, and each worker comes back to it. */
static bool b_stays_in_l2(const product *p) {
    return p->knob[KNOB_ROW_PARTS] > p->machine->threads &&
           p->depth * p->cols * p->knob[KNOB_COL_PARTS] * 4 <= lasting_b_bytes(p->machine);
}

static void prepare_b(const product *p, bool last, float *packed, stretch *s) {
    int64_t width = panel_width(p->machine, p->knob);
    tile_block block = {.cols = p->cols,
                        .b = p->b.data,
                        .b_row = p->b.row,
                        .b_panel = p->b.col,
                        .vectors = (int)p->knob[KNOB_VECTORS],
                        .run_count = p->run_count,
                        .runs = copies_a(p->knob) ? copied_runs(p, s->copied_runs) : p->runs,
                        .sums_row = p->sums_row,
                        .resume = p->resume,
                        .a_is_far = !copies_a(p->knob) && a_is_large(p, last),
                        .y_is_far = last && y_is_large(p)};
    s->count = 0;
    /* What follows is the next stretch of these columns, or else the next task's columns. */
    const run *final = &p->runs[p->run_count - 1];
    const float *next_stretch = view_from(p->b, final->b_offset + final->length * p->b.row).data;
    int narrow = p->b.dtype != OPS_F32; /* prefetching counts in floats */
    block.next_row = p->b.row >> narrow;
    if (p->knob[KNOB_B_SOURCE] == B_PACKED) {
        block.next_panel = p->b.col;
        if (!last || p->resume || (p->knob[KNOB_COL_PARTS] > 1 && !b_stays_in_l2(p)))
            block.next_b = last ? block.b + ceil_div(p->cols, width) * p->b.col : next_stretch;
    } else if (p->knob[KNOB_B_SOURCE] == B_IN_PLACE) {
        block.b_panel = width;
        block.cols &= -p->machine->lanes;
    } else if (p->knob[KNOB_B_SOURCE] == B_PACK_NOW) {
        block.cols = 0;
        block.next_panel = width >> narrow;
        if (p->b.col == 1 && (!last || p->knob[KNOB_COL_PARTS] > 1))
            block.next_b = last ? view_from(p->b, p->cols).data : next_stretch;
    }
    if (block.cols > 0)
        s->blocks[s->count++] = block;
    if (block.cols < p->cols)
        s->blocks[s->count++] = pack_b(p, block, block.cols, packed, s->packed_runs);
}

/* What follows a chunk: rows of A from an offset on, and the panel of B that they meet first. */
typedef struct sequel {
    range rows;
    int64_t a_offset;
    const float *b;
} sequel;

/* The next chunk, or else the first of the next stretch, or else a guess at the next task's. */
static sequel sequel_of(const product *p, const tile_block *block, int64_t next_row, bool last) {
    sequel next = {{next_row, 0}, p->runs->a_offset, block->b + block->runs->b_offset};
    if (next_row == p->rows) {
        next.rows.first = 0;
        next.a_offset = last ? p->rows * (p->a.at[p->rows > 1] - p->a.at[0])
                             : next.a_offset + p->depth * p->a.col;
        if (p->knob[KNOB_B_SOURCE] == B_PACKED)
            next.b = last ? block->b : next.b + p->depth * block->b_row;
    }
    next.rows.count = min64(CHUNK_ROWS, p->rows - next.rows.first);
    return next;
}

/* Asks for part `index` of `parts` of a sequel's A. */
static void prefetch_a(const product *p, const sequel *next, int64_t parts, int64_t index) {
    int64_t bytes = dtypes[p->a.dtype].bytes, line = CACHE_LINE / bytes;
    bool by_rows = p->a.col == 1;
    range rows = split_evenly(next->rows.count, 1, by_rows ? parts : 1, index);
    range depth = split_evenly(p->depth, 1, by_rows ? 1 : parts, index);
    const int64_t *at = p->a.at + next->rows.first + rows.first;
    for (int64_t i = 0; i < rows.count; i += by_rows ? 1 : line)
        for (int64_t k = depth.first; k < depth.first + depth.count; k += by_rows ? line : 1)
            __builtin_prefetch((char *)p->a.data + (at[i] + next->a_offset + k * p->a.col) * bytes,
                               0, 2);
}

/* A chunk of A against one panel after another. Each fetches the next, and some of the next A. */
static void multiply_by_panels(const product *p, const tile_block *all, sequel next) {
    int64_t width = panel_width(p->machine, p->knob), count = ceil_div(all->cols, width);
    tile_block block = *all;
    output_block out;
    block.a_is_chunk = true;
    for (int64_t i = 0, col = 0; i < count; i++, col += width, block.b += all->b_panel) {
        prefetch_a(p, &next, count, i);
        block.cols = min64(width, all->cols - col), block.sums = all->sums + col;
        block.next_b = i + 1 < count ? block.b + all->b_panel + all->runs->b_offset : next.b;
        if (all->out)
            out = output_at(all->out, 0, col), block.out = &out;
        SIMD_PICK(tile_kernels, p->machine)->multiply(&block);
    }
}

/* The sparse kernel takes the columns that it can, and the tiles the rest. */
static void multiply_sparsely(const product *p, const tile_block *all) {
    int64_t done = SIMD_PICK(sparse_kernels, p->machine)->multiply(all);
    tile_block rest = *all;
    output_block out;
    if (done) {
        int64_t taken = done / panel_width(p->machine, p->knob);
        rest.cols -= done, rest.sums += done, rest.b += taken * all->b_panel;
        if (all->next_b)
            rest.next_b += taken * all->next_panel;
        if (all->out)
            out = output_at(all->out, 0, done), rest.out = &out;
    }
    if (rest.cols)
        SIMD_PICK(tile_kernels, p->machine)->multiply(&rest);
}

static void multiply_stretch(product *p, bool last) {
    char *slot = p->slot;
    float *copied = take_from_slot(&slot, copied_a_bytes(p->knob, p->rows));
    float *packed = take_from_slot(&slot, packed_b_bytes(p->machine, p->knob, p->cols));
    float *columns = take_from_slot(&slot, thin_b_bytes(p->knob, p->cols));
    float *sums = p->raw ? p->raw : (float *)slot;
    const bool is_thin = p->knob[KNOB_A_SOURCE] == A_THIN;
    bool stores = last && !p->raw, in_registers = stores && !is_thin && output_is_simple(&p->out);
    bool in_chunks = copies_a(p->knob) || (stores && !in_registers);
    stretch s;
    prepare_b(p, last, packed, &s);
    if (is_thin)
        SIMD_PICK(thin_kernels, p->machine)->transpose(s.blocks, columns, p->depth);

    for (range rows = {0, 0}; (rows.first += rows.count) < p->rows;) {
        int64_t left = p->rows - rows.first, copied_at[LONGEST_CHUNK];
        rows.count = left <= LONGEST_CHUNK || !in_chunks ? left : CHUNK_ROWS;
        row_list a = {p->a.data, p->a.at + rows.first, p->a.col};
        if (copies_a(p->knob) && p->depth)
            a = copy_a(p, rows, copied, copied_at);
        /* A product of one stretch uses the same sums for every chunk. */
        float *chunk_sums = sums + (stores && !p->resume ? 0 : rows.first * p->sums_row);

        for (int64_t i = 0, col = 0; i < s.count; col += s.blocks[i++].cols) {
            tile_block *block = &s.blocks[i];
            output_block out;
            if (in_registers)
                out = output_at(&p->out, rows.first, col);
            block->rows = rows.count, block->a = a, block->sums = chunk_sums + col;
            block->out = in_registers ? &out : NULL;
            if (p->knob[KNOB_A_SOURCE] == A_RESIDENT)
                multiply_by_panels(p, block, sequel_of(p, block, rows.first + rows.count, last));
            else if (p->knob[KNOB_A_SOURCE] == A_SPARSE)
                multiply_sparsely(p, block);
            else if (is_thin)
                SIMD_PICK(thin_kernels, p->machine)->multiply(block, columns, p->depth);
            else
                SIMD_PICK(tile_kernels, p->machine)->multiply(block);
            block->next_b = NULL; /* the first chunk has done it */
        }
        if (stores && !in_registers) {
            output_block out = output_at(&p->out, rows.first, 0);
            SIMD_PICK(output_kernels, p->machine)
                ->finish(&out, chunk_sums, p->sums_row, rows.count, p->cols);
        }
    }
    p->resume = true, p->run_count = 0, p->depth = 0;
}

void product_add(product *p, run added) {
    while (added.length > 0) {
        if (p->depth == p->knob[KNOB_DEPTH] || p->run_count == MAX_RUNS)
            multiply_stretch(p, false);
        int64_t length = min64(added.length, p->knob[KNOB_DEPTH] - p->depth);
        run *previous = p->run_count ? &p->runs[p->run_count - 1] : NULL;
        if (previous && previous->a_offset + previous->length * p->a.col == added.a_offset &&
            previous->b_offset + previous->length * p->b.row == added.b_offset)
            previous->length += length;
        else
            p->runs[p->run_count++] = (run){added.a_offset, added.b_offset, length};
        p->depth += length;
        added.a_offset += length * p->a.col;
        added.b_offset += length * p->b.row;
        added.length -= length;
    }
}

void product_finish(product *p) {
    if (p->run_count == 0)
        p->runs[p->run_count++] = (run){0};
    multiply_stretch(p, true);
}
