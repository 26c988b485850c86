#include "plan.h"

struct planner {
    plan *result;
    ops_context *context;
    const settings *chosen;
    tensor *tensors; /* by the values' ids */
    step **last_step;
    const node *node;
    int clock;
    bool is_early, wants_unfused;
};

static int64_t bytes_of(tensor t) {
    return elements(t) * (int64_t)ops_dtype_size(t.dtype);
}

pool *plan_memory(planner *p) {
    return &p->result->memory;
}

static tensor housed(planner *p, tensor t, void *base) {
    t.home = NEW(plan_memory(p), buffer, 1), t.offset = 0;
    *t.home = (buffer){base, bytes_of(t), .first = p->clock, .last = p->clock};
    t.home->next = p->result->buffers;
    p->result->buffers = t.home;
    return t;
}

tensor fresh(planner *p, tensor t) {
    t = housed(p, t, p->is_early ? pool_take(plan_memory(p), (size_t)bytes_of(t)) : NULL);
    t.home->in_arena = !p->is_early;
    return t;
}

static bool fills_home(tensor t) {
    return t.offset == 0 && t.home->bytes == bytes_of(t);
}

tensor fresh_over(planner *p, tensor t, tensor donor) {
    t = fresh(p, t);
    if (!donor.home || donor.dtype != t.dtype || !same_layout(donor, t) || !fills_home(donor))
        return t;
    int readers = 0;
    for (int i = 0; i < p->node->input_count; i++)
        readers += input(p, i).home == donor.home;
    if (readers <= 1)
        t.home->donor = donor.home;
    return t;
}

tensor literal(planner *p, tensor t, const void *data) {
    return housed(p, t, pool_copy(plan_memory(p), data, (size_t)bytes_of(t)));
}

tensor scalar(planner *p, float number) {
    return literal(p, shaped(OPS_F32, 0, NULL), &number);
}

tensor input(const planner *p, int index) {
    const value *v = p->node->inputs[index];
    return v ? p->tensors[v->id] : (tensor){0};
}

void set_output(planner *p, int index, tensor t) {
    if (p->node->outputs[index])
        p->tensors[p->node->outputs[index]->id] = t;
}

static const void *early_element(tensor t, int64_t index) {
    int64_t offset = t.offset;
    for (int axis = t.rank - 1; axis >= 0; index /= t.shape[axis--])
        offset += index % t.shape[axis] * t.strides[axis];
    return t.home->base + offset * (int64_t)ops_dtype_size(t.dtype);
}

double early_number(tensor t, int64_t index) {
    REQUIRE(index < elements(t), "an input must have more than %" PRId64 " elements", elements(t));
    return ops_element_get(t.dtype, early_element(t, index), 0);
}

ints early_ints(planner *p, int index, const char *attribute_name) {
    tensor t = input(p, index);
    if (!t.home)
        return attribute_name ? ints_attribute(p->node, attribute_name) : (ints){0};
    int count = (int)elements(t);
    int64_t *list = NEW(plan_memory(p), int64_t, count);
    for (int i = 0; i < count; i++)
        list[i] = t.dtype == OPS_S64 ? *(const int64_t *)early_element(t, i)
                                     : (int64_t)early_number(t, i);
    return (ints){count, list};
}

const char *shape_text(planner *p, tensor t) {
    const char *text = t.rank ? "" : "a scalar";
    for (int axis = 0; axis < t.rank; axis++)
        text = pool_text(plan_memory(p), "%s%s%" PRId64, text, axis ? "x" : "", t.shape[axis]);
    return text;
}

static void bind(operand *o) {
    o->bound.data = o->home->base ? o->home->base + o->byte_offset : NULL;
}

const ops_tensor *use(planner *p, tensor t) {
    if (!t.home)
        return NULL;
    operand *o = NEW(plan_memory(p), operand, 1);
    *o = (operand){{NULL, t.dtype, t.rank}, t.home, t.offset * (int64_t)ops_dtype_size(t.dtype)};
    memcpy(o->bound.shape, t.shape, sizeof t.shape);
    memcpy(o->bound.strides, t.strides, sizeof t.strides);
    bind(o);
    o->next = t.home->operands;
    t.home->operands = o;
    t.home->last = p->clock;
    return &o->bound;
}

/* Returns the next step to run. */
static const step *run_step(const step *s, ops_context *context) {
    set_subject(s->label);
    if (s->chain_length > 1) {
        const ops_conv_args *layers[OPS_MAX_CHAIN];
        int count = s->chain_length;
        for (int i = 0; i < count; i++, s = s->next)
            layers[i] = s->args;
        check_ops(context, ops_conv_chain(context, layers, count));
        return s;
    }
    if (s->own)
        s->own(s->args);
    else
        check_ops(context, ops_run(context, s->args));
    return s->next;
}

void emit_own(planner *p, void (*loop)(const void *args), const void *args, size_t bytes) {
    step *s = NEW(plan_memory(p), step, 1);
    *s = (step){p->node ? p->node->label : NULL, loop, pool_copy(plan_memory(p), args, bytes),
                p->clock};
    if (p->is_early)
        run_step(s, p->context);
    else
        *p->last_step = s, p->last_step = &s->next;
}

static size_t apply_settings(const planner *p, void *args) {
    ops_args head;
    memcpy(&head, args, sizeof head);
    head.math = p->chosen->math, head.reproducible = p->chosen->reproducible;
    memcpy(args, &head, sizeof head);
    return head.size;
}

void emit(planner *p, void *args) {
    emit_own(p, NULL, args, apply_settings(p, args));
}

ops_packed *pack(planner *p, void *args) {
    ops_packed *packed;
    apply_settings(p, args);
    check_ops(p->context, ops_pack(p->context, args, &packed));
    return packed;
}

void unfuse(planner *p) {
    p->wants_unfused = true;
}

static void lower_node(planner *p, const node *n);

/* A value inside a fused pattern is lowered only if an unfused node asks for it. */
static tensor lower_value(planner *p, const value *v) {
    tensor *t = &p->tensors[v->id];
    if (!t->home && v->is_constant)
        *t = housed(p, shaped(v->dtype, v->rank, v->shape), v->data);
    else if (!t->home)
        lower_node(p, v->producer);
    return *t;
}

static void lower_node(planner *p, const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i])
            lower_value(p, n->inputs[i]);
    set_subject(n->label);
    p->node = n, p->clock++;
    p->is_early = n->outputs[0] && n->outputs[0]->is_early, p->wants_unfused = false;
    n->op->lower(p, n);
    if (p->wants_unfused)
        lower_node(p, n->unfused);
}

/* An output is computed straight into ONNX Runtime's memory if it has the layout for that. */
static tensor lower_output(planner *p, const value *v) {
    tensor t = lower_value(p, v);
    p->node = NULL, p->is_early = false, p->clock++;
    if (t.home->in_arena && fills_home(t) && same_layout(t, dense(t))) {
        t.home->in_arena = false;
        return t;
    }
    tensor result = housed(p, dense(t), NULL);
    ops_copy_args copy = ops_copy_defaults();
    copy.x = use(p, t), copy.y = use(p, result);
    emit(p, &copy);
    return result;
}

void make_plan(plan *result, const graph *g, const ops_tensor *inputs, ops_context *context,
               const settings *chosen) {
    pool *memory = &result->memory;
    planner p = {result, context, chosen, NEW(memory, tensor, g->value_count), &result->steps};
    result->inputs = NEW(memory, tensor, g->input_count);
    result->outputs = NEW(memory, tensor, g->output_count);
    for (int i = 0; i < g->input_count; i++) {
        tensor t = shaped(inputs[i].dtype, inputs[i].rank, inputs[i].shape);
        t = g->inputs[i]->is_early ? literal(&p, t, inputs[i].data) : housed(&p, t, NULL);
        result->inputs[i] = p.tensors[g->inputs[i]->id] = t;
    }
    for (const node *n = g->nodes; n < g->nodes + g->node_count; n++)
        if (is_live(n))
            lower_node(&p, n);
    for (int i = 0; i < g->output_count; i++)
        result->outputs[i] = lower_output(&p, g->outputs[i]);
    drop_unread_rows(result);
    find_chains(result);
    place_buffers(result);
}

bool plan_suits(const plan *made, const graph *g, const ops_tensor *inputs) {
    for (int i = 0; i < g->input_count; i++) {
        const tensor *t = &made->inputs[i];
        size_t bytes = g->inputs[i]->is_early ? (size_t)t->home->bytes : 0;
        if (t->rank != inputs[i].rank ||
            memcmp(t->shape, inputs[i].shape, sizeof *t->shape * (size_t)t->rank) != 0 ||
            (bytes && memcmp(t->home->base, inputs[i].data, bytes) != 0))
            return false;
    }
    return true;
}

void run_plan(plan *made, char *arena, ops_context *context) {
    for (buffer *b = made->buffers; b; b = b->next) {
        if (b->in_arena)
            b->base = arena + b->offset;
        for (operand *o = b->operands; o; o = o->next)
            bind(o);
    }
    for (const step *s = made->steps; s;)
        s = run_step(s, context);
}
