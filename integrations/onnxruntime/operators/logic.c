/* The arithmetic of shapes, indices and masks, for which libops has no operators. These tensors are
 * small, so plain loops serve; they keep a model from being cut into many groups. */
#include "operators/operators.h"

typedef enum function {
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    REMAINDER,
    MODULO,
    LEAST,
    GREATEST,
    EQUAL,
    LESS,
    LESS_OR_EQUAL,
    GREATER,
    GREATER_OR_EQUAL,
    AND,
    OR,
    NOT,
    CONVERT,
    CHECK_RANGE,
    IS_NAN,
    FLOOR,
    CEIL,
    SELECT,
} function;

enum { Y, A, B, C, OPERANDS };

typedef struct loop {
    function fn;
    const ops_tensor *operands[OPERANDS]; /* of one shape, with at least one axis */
    int64_t lowest, end;                  /* of CHECK_RANGE */
} loop;

typedef struct row {
    char *data;
    ops_dtype dtype;
    int64_t stride;
} row;

#define AT(type, r, i) (((type *)(r).data)[(i) * (r).stride])

static int64_t load(row r, int64_t i) {
    switch (r.dtype) {
    case OPS_S64: return AT(int64_t, r, i);
    case OPS_S32: return AT(int32_t, r, i);
    case OPS_BOOL: return AT(uint8_t, r, i) != 0;
    case OPS_F32: return fabsf(AT(float, r, i)) < 0x1p63F ? (int64_t)AT(float, r, i) : INT64_MIN;
    default: return 0;
    }
}

static void store(row r, int64_t i, int64_t number) {
    if (r.dtype == OPS_S64)
        AT(int64_t, r, i) = number;
    else if (r.dtype == OPS_S32)
        AT(int32_t, r, i) = (int32_t)number;
    else if (r.dtype == OPS_BOOL)
        AT(uint8_t, r, i) = number != 0;
}

static int64_t divide(function fn, int64_t a, int64_t b) {
    REQUIRE(b != 0, "an integer must not be divided by zero");
    if (b == -1) /* the one quotient that can overflow */
        return fn == DIVIDE ? (int64_t)(0 - (uint64_t)a) : 0;
    if (fn == DIVIDE)
        return a / b;
    return fn == MODULO && a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

static int64_t apply(const loop *l, int64_t a, int64_t b) {
    switch (l->fn) {
    case ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
    case MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case DIVIDE:
    case REMAINDER:
    case MODULO: return divide(l->fn, a, b);
    case LEAST: return min64(a, b);
    case GREATEST: return max64(a, b);
    case EQUAL: return a == b;
    case LESS: return a < b;
    case LESS_OR_EQUAL: return a <= b;
    case GREATER: return a > b;
    case GREATER_OR_EQUAL: return a >= b;
    case AND: return a && b;
    case OR: return a || b;
    case NOT: return !a;
    case CHECK_RANGE:
        REQUIRE(a >= l->lowest && a < l->end,
                "an index (%" PRId64 ") must be from %" PRId64 " to %" PRId64, a, l->lowest,
                l->end - 1);
        return a;
    default: return a;
    }
}

/* Two floats compare as two integers that are in the same order. */
static bool compare(const loop *l, float a, float b) {
    return !isunordered(a, b) && apply(l, a > b, a < b);
}

static void run_row(const loop *l, const row r[OPERANDS], int64_t count) {
    if (l->fn == SELECT && r[Y].dtype == OPS_F32)
        for (int64_t i = 0; i < count; i++)
            AT(float, r[Y], i) = AT(uint8_t, r[A], i) ? AT(float, r[B], i) : AT(float, r[C], i);
    else if (l->fn == SELECT)
        for (int64_t i = 0; i < count; i++)
            store(r[Y], i, load(r[AT(uint8_t, r[A], i) ? B : C], i));
    else if (l->fn == IS_NAN)
        for (int64_t i = 0; i < count; i++)
            AT(uint8_t, r[Y], i) = isnan(AT(float, r[A], i)) != 0;
    else if (l->fn == FLOOR || l->fn == CEIL)
        for (int64_t i = 0; i < count; i++)
            AT(float, r[Y], i) = (l->fn == FLOOR ? floorf : ceilf)(AT(float, r[A], i));
    else if (r[B].dtype == OPS_F32)
        for (int64_t i = 0; i < count; i++)
            store(r[Y], i, compare(l, AT(float, r[A], i), AT(float, r[B], i)));
    else
        for (int64_t i = 0; i < count; i++)
            store(r[Y], i, apply(l, load(r[A], i), load(r[B], i)));
}

static row row_of(const ops_tensor *t, int64_t index) {
    int64_t offset = 0;
    for (int axis = t->rank - 2; axis >= 0; index /= t->shape[axis--])
        offset += index % t->shape[axis] * t->strides[axis];
    return (row){(char *)t->data + offset * (int64_t)ops_dtype_size(t->dtype), t->dtype,
                 t->strides[t->rank - 1]};
}

static void run_loop(const void *args) {
    const loop *l = args;
    const ops_tensor *a = l->operands[A];
    int64_t total = ops_tensor_elements(a), length = a->shape[a->rank - 1];
    for (int64_t index = 0; index * length < total; index++) {
        row rows[OPERANDS] = {0};
        for (int i = 0; i < OPERANDS; i++)
            if (l->operands[i])
                rows[i] = row_of(l->operands[i], index);
        run_row(l, rows, length);
    }
}

void check_indices(planner *p, tensor indices, int64_t lowest, int64_t end) {
    loop l = {CHECK_RANGE, {[A] = use(p, with_rank(indices, 1))}, lowest, end};
    emit_own(p, run_loop, &l, sizeof l);
}

static void lower_loop(planner *p, const node *n) {
    tensor y = input(p, 0);
    for (int i = 1; i < n->input_count; i++)
        y = common_shape(p, y, input(p, i));
    y.dtype = n->outputs[0]->dtype;
    y = fresh(p, dense(y));
    loop l = {(function)n->op->variant, {use(p, with_rank(y, 1))}};
    if (l.fn == MODULO && int_attribute(n, "fmod", 0))
        l.fn = REMAINDER;
    for (int i = 0; i < n->input_count; i++)
        l.operands[A + i] = use(p, with_rank(broadcast(input(p, i), y), 1));
    emit_own(p, run_loop, &l, sizeof l);
    set_output(p, 0, y);
}

static void lower_conversion(planner *p, const node *n) {
    tensor x = input(p, 0), y = laid_out_like(x, x);
    y.dtype = n->outputs[0]->dtype;
    set_output(p, 0, y.dtype == x.dtype ? x : copied(p, x, y));
}

static bool gives_index(const node *n) {
    return has_type(n->outputs[0], INDICES);
}

/* To an integer, libops would round and saturate, where ONNX truncates and wraps. */
static bool gives_no_integer(const node *n) {
    return !has_type(n->outputs[0], INDICES | BYTES);
}

static bool selects_known_type(const node *n) {
    return has_type(n->outputs[0], FLOATS | INDICES | BOOLS);
}

static bool has_two_inputs(const node *n) {
    return n->input_count == 2;
}

#define LOOP(name, oldest, types, fn, condition)                                                   \
    { name, oldest, types, lower_loop, fn, .accepts = condition, .is_glue = true }

const operation logic[] = {
    LOOP("Add", 7, INDICES, ADD, NULL),
    LOOP("Sub", 7, INDICES, SUBTRACT, NULL),
    LOOP("Mul", 7, INDICES, MULTIPLY, NULL),
    LOOP("Div", 7, INDICES, DIVIDE, NULL),
    LOOP("Mod", 10, INDICES, MODULO, NULL),
    LOOP("Min", 12, INDICES, LEAST, has_two_inputs),
    LOOP("Max", 12, INDICES, GREATEST, has_two_inputs),
    LOOP("Equal", 7, FLOATS | INDICES | BOOLS, EQUAL, NULL),
    LOOP("Less", 9, FLOATS | INDICES, LESS, NULL),
    LOOP("LessOrEqual", 12, FLOATS | INDICES, LESS_OR_EQUAL, NULL),
    LOOP("Greater", 9, FLOATS | INDICES, GREATER, NULL),
    LOOP("GreaterOrEqual", 12, FLOATS | INDICES, GREATER_OR_EQUAL, NULL),
    LOOP("And", 7, BOOLS, AND, NULL),
    LOOP("Or", 7, BOOLS, OR, NULL),
    LOOP("Not", 1, BOOLS, NOT, NULL),
    LOOP("IsNaN", 9, FLOATS, IS_NAN, NULL),
    LOOP("Floor", 6, FLOATS, FLOOR, NULL),
    LOOP("Ceil", 6, FLOATS, CEIL, NULL),
    LOOP("Where", 9, BOOLS, SELECT, selects_known_type),
    LOOP("Cast", 6, FLOATS | INDICES | BOOLS, CONVERT, gives_index),
    {"Cast", 6, ANY_TYPE, lower_conversion, .accepts = gives_no_integer, .is_glue = true},
    {0},
};
