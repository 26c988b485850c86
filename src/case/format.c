/* From a case to its canonical line. */
#include "case/case.h"
#include "case/value.h"
#include "core/context.h"

#include <stdio.h>
#include <string.h>

static void put_pair(char *line, const char *tensor, const char *key, const char *value) {
    size_t used = strlen(line);
    snprintf(line + used, OPS_LINE_SIZE - used, " %s%s%s=%s", tensor, *tensor ? "." : "", key,
             value);
}

static void put_key(char *line, const char *tensor, const case_key *key, const void *record) {
    sizes_buffer value = value_text(key, record);
    if (key->always || !key->fallback || strcmp(value.text, key->fallback) != 0)
        put_pair(line, tensor, key->name, value.text);
}

/* Says how a tensor differs from the one that the line so far would give. */
static void put_overrides(char *line, const ops_case *self, int operand, ops_tensor built,
                          ops_dtype dtype) {
    const ops_tensor *t = &self->tensors[operand];
    const char *name = self->call.op->operands[operand].name;
    tensor_spec spec = {t->dtype, self->in_place[operand], list_of(t->rank, t->shape),
                        list_of(t->rank, t->strides), self->offset[operand]};
    if (t->dtype != (built.dtype ? built.dtype : dtype))
        put_key(line, name, &tensor_keys[TENSOR_DTYPE], &spec);
    if (!built.dtype || !same_shape(t, &built)) {
        put_key(line, name, &tensor_keys[TENSOR_SHAPE], &spec);
        built = ops_tensor_dense(dtype, NULL, t->rank, t->shape);
    }
    if (!same_layout(t, &built)) {
        for (int axis = 0; axis < t->rank; axis++)
            spec.strides.at[axis] = stride_of(t, axis);
        put_key(line, name, &tensor_keys[TENSOR_STRIDES], &spec);
    }
    put_key(line, name, &tensor_keys[TENSOR_OFFSET], &spec);
    put_key(line, name, &tensor_keys[TENSOR_IN_PLACE], &spec);
}

/* The tensor that parsing gives back. Only the strides of axes of size 0 or 1 can differ. */
static ops_tensor as_parsed(ops_tensor t, ops_tensor built) {
    if (!built.dtype || !same_shape(&t, &built))
        built = ops_tensor_dense(t.dtype, NULL, t.rank, t.shape);
    const bool is_spelled_out = !same_layout(&t, &built);
    for (int axis = 0; axis < t.rank; axis++)
        t.strides[axis] = is_spelled_out ? stride_of(&t, axis) : built.strides[axis];
    return t;
}

/* Such strides can choose a key, as that of a single channel chooses the layout. So that a line
 * comes back unchanged, the keys are chosen again from the tensors that they would give. */
static void choose_keys(const ops_case *self, any_spec *spec, ops_tensor *shown) {
    enum { PASSES = 3 };
    const op_def *op = self->call.op;
    memcpy(shown, self->tensors, (size_t)op->operand_count * sizeof *shown);
    for (int pass = 1;; pass++) {
        memset(spec, 0, sizeof *spec);
        memcpy(spec, &self->call.args, op->args_bytes);
        for (int i = 0; i < op->operand_count; i++)
            if (shown[i].dtype)
                *operand_slot(op, spec, i) = &shown[i];
        op->syntax->describe(spec);
        if (pass == PASSES)
            return;
        ops_tensor built[OPS_MAX_OPERANDS] = {0};
        op->syntax->build(spec, self->tensors[0].dtype, built);
        for (int i = 0; i < op->operand_count; i++)
            if (shown[i].dtype)
                shown[i] = as_parsed(shown[i], built[i]);
    }
}

void ops_case_format(const ops_case *self, char line[OPS_LINE_SIZE]) {
    const op_def *op = self->call.op;
    const case_syntax *syntax = op->syntax;
    snprintf(line, OPS_LINE_SIZE, "%s", op->name);
    if (op->direction)
        put_pair(line, "", "dir", op->direction);

    any_spec spec;
    ops_tensor shown[OPS_MAX_OPERANDS];
    choose_keys(self, &spec, shown);
    for (int i = 0; i < syntax->key_count; i++)
        put_key(line, "", &syntax->keys[i], &spec);

    common_spec common = {.dtype = self->tensors[0].dtype,
                          .math = spec.args.head.math,
                          .reproducible = spec.args.head.reproducible};
    if (self->wants_packing != syntax->packed_by_default)
        put_pair(line, "", "packed", self->wants_packing ? "1" : "0");
    for (int i = COMMON_DTYPE; i <= COMMON_REPRODUCIBLE; i++)
        put_key(line, "", &common_keys[i], &common);

    ops_tensor built[OPS_MAX_OPERANDS] = {0};
    syntax->build(&spec, common.dtype, built);
    for (int i = 0; i < op->operand_count; i++)
        if (self->tensors[i].dtype)
            put_overrides(line, self, i, built[i], common.dtype);
}

ops_status ops_format(const void *args, char line[OPS_LINE_SIZE]) {
    REQUIRE(line);
    line[0] = '\0';
    ops_case draft;
    TRY(draft_from_args(args, &draft));
    ops_case_format(&draft, line);
    return OPS_OK;
}
