/* The rotary embedding on the CPU. A task takes a few tokens through all heads, so that their rows
 * of the tables are fetched once. */
#include "attention/rotary.h"
#include "attention/rotate.h"
#include "tensor/carver.h"
#include "tensor/convert.h"

enum { TOKENS = 16 };

typedef struct scratch {
    float *cosines, *sines, *x, *y;
} scratch;

static scratch carve(const rotary_problem *p, carver *slot) {
    scratch s;
    s.cosines = CARVE(slot, float, p->pairs *TOKENS);
    s.sines = CARVE(slot, float, p->pairs *TOKENS);
    s.x = CARVE(slot, float, p->dim);
    s.y = CARVE(slot, float, p->dim);
    return s;
}

static view row_of(const launch *l, int operand, int64_t batch, int64_t head, int64_t token) {
    const head_layout *layout = &((const rotary_problem *)l->problem)->layout[operand];
    return view_from((view){l->data[operand], layout->dtype, 0, layout->col},
                     token_offset(layout, batch, head, token));
}

static void load_table(const launch *l, int table, int64_t row, float *to) {
    static float outside = NAN;
    view from = row < 0 ? (view){&outside, OPS_F32} : row_of(l, table, 0, 0, row);
    SIMD_PICK(convert_kernels, l->machine)
        ->convert(float_view(to, 0), from, 1, ((const rotary_problem *)l->problem)->pairs);
}

/* Rows with gaps pass through the scratch, in their own type. */
static void rotate_row(const launch *l, const scratch *s, int64_t token, view to, view from) {
    const rotary_problem *p = l->problem;
    const convert_kernels *converter = SIMD_PICK(convert_kernels, l->machine);
    view x = from.col == 1 ? from : (view){s->x, from.dtype, 0, 1};
    view y = to.col == 1 ? to : (view){s->y, to.dtype, 0, 1};
    int64_t turned = 2 * p->pairs;
    if (from.col != 1)
        converter->convert(x, from, 1, p->dim);
    SIMD_PICK(rotate_kernels, l->machine)
        ->rotate(x.dtype, y.data, x.data, s->cosines + token * p->pairs,
                 s->sines + token * p->pairs, p->pairs, p->interleaved);
    if (turned < p->dim && x.data != y.data)
        converter->convert(view_at(y, 0, turned), view_at(x, 0, turned), 1, p->dim - turned);
    if (to.col != 1)
        converter->convert(to, y, 1, p->dim);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const rotary_problem *p = l->problem;
    int64_t blocks = ceil_div(p->seq, TOKENS), batch = task / blocks,
            first = task % blocks * TOKENS;
    int64_t tokens = min64(TOKENS, p->seq - first);
    scratch s = carve(p, &(carver){present(slot)});
    for (int64_t t = 0; t < tokens; t++) {
        int64_t row = table_row(p, l->data[ROTARY_POSITIONS], batch, first + t);
        load_table(l, ROTARY_COS, row, s.cosines + t * p->pairs);
        load_table(l, ROTARY_SIN, row, s.sines + t * p->pairs);
    }
    for (int64_t head = 0; head < p->heads; head++)
        for (int64_t t = 0; t < tokens; t++)
            rotate_row(l, &s, t, row_of(l, ROTARY_Y, batch, head, first + t),
                       row_of(l, ROTARY_X, batch, head, first + t));
}

static void propose(const request *r, offers *to) {
    const double per_row = 30, per_element = 0.4;
    const rotary_problem *p = r->problem;
    carver measure = {0};
    carve(p, &measure);
    config c = {.slot_bytes = measure.used};
    schedule(&c, r->machine, p->batch * ceil_div(p->seq, TOKENS),
             (double)(p->heads * min64(p->seq, TOKENS)) * (per_row + per_element * (double)p->dim));
    offer(to, &c);
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static const solver rows = {"rotary.rows", NULL, propose, run};
static const solver *const solvers[] = {&rows, NULL};
const solver_list rotary_cpu_solvers = {check_rotary_types, solvers};
