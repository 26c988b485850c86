/* The case object. */
#include "case/case.h"

#include "core/context.h"
#include "core/packed.h"

#include <stdlib.h>

static const char *const math_words[] = {"default", "strict", "tf32", NULL};

const case_key common_keys[COMMON_KEYS] = {
    KEY(common_spec, "dtype", dtype, KEY_WORD, "f32", .words = dtype_names),
    KEY(common_spec, "math", math, KEY_WORD, "default", .words = math_words),
    KEY(common_spec, "reproducible", reproducible, KEY_FLAG, "0"),
    KEY(common_spec, "packed", packed, KEY_FLAG, "0"),
    KEY(common_spec, "count", count, KEY_SIZE, "1"),
};

const case_key tensor_keys[TENSOR_KEYS] = {
    KEY(tensor_spec, "dtype", dtype, KEY_WORD, NULL, .words = dtype_names),
    KEY(tensor_spec, "shape", shape, KEY_LIST, NULL),
    KEY(tensor_spec, "strides", strides, KEY_LIST, NULL),
    KEY(tensor_spec, "offset", offset, KEY_SIZE, "0"),
    KEY(tensor_spec, "inplace", in_place, KEY_FLAG, "0"),
};

static void point_at_own_tensors(ops_case *self) {
    const op_def *op = self->call.op;
    for (int i = 0; i < op->operand_count; i++)
        *operand_slot(op, &self->call.args, i) = self->tensors[i].dtype ? &self->tensors[i] : NULL;
}

static void list_operands(ops_case *self) {
    const op_def *op = self->call.op;
    int position[OPS_MAX_OPERANDS] = {0};
    self->listed_count = 0;
    for (int i = 0; i < op->operand_count; i++)
        position[i] = self->tensors[i].dtype ? self->listed_count++ : -1;
    for (int i = 0; i < op->operand_count; i++) {
        if (position[i] < 0)
            continue;
        const operand_def *def = &op->operands[i];
        ops_operand *listed = &self->listed[position[i]];
        *listed = (ops_operand){
            .name = def->name,
            .tensor = &self->tensors[i],
            .role = def->role,
            .is_weights = op->packed_offset && i == op->weights,
            .same_as = self->in_place[i] ? position[find_operand(op, def->may_be)] : -1,
            .offset = (int32_t)self->offset[i],
            .low = -1,
            .high = 1,
        };
        if (op->refine_operand)
            op->refine_operand(&self->call.args, i, listed);
    }
}

static ops_status check_case(const ops_case *self) {
    const op_def *op = self->call.op;
    any_problem problem;
    TRY(analyze_call(&self->call, &problem));
    for (int i = 0; i < op->operand_count; i++) {
        const operand_def *def = &op->operands[i];
        if (self->offset[i] >= DEVICE_ALIGNMENT)
            return INVALID("%s.offset must be below %d", def->name, DEVICE_ALIGNMENT);
        if (!self->in_place[i])
            continue;
        if (!def->may_be)
            return INVALID("%s cannot be in place", def->name);
        const ops_tensor *in = &self->tensors[i];
        const ops_tensor *out = &self->tensors[find_operand(op, def->may_be)];
        if (!in->dtype || in->dtype != out->dtype || !same_layout(in, out))
            return INVALID("%s.inplace needs %s and %s with one type, shape and strides", def->name,
                           def->name, def->may_be);
    }
    return OPS_OK;
}

ops_status finish_case(const ops_case *draft, ops_case **result) {
    ops_case *self = malloc(sizeof *self);
    if (!self)
        return FAIL(OPS_OUT_OF_MEMORY, "cannot allocate a case");
    *self = *draft;
    point_at_own_tensors(self);
    ops_status status = check_case(self);
    if (status != OPS_OK) {
        free(self);
        return status;
    }
    list_operands(self);
    *result = self;
    return OPS_OK;
}

ops_status draft_from_args(const void *args, ops_case *draft) {
    *draft = (ops_case){.count = 1};
    call *c = &draft->call;
    any_problem problem;
    TRY(read_call(args, c));
    TRY(blame(c->op->name, analyze_call(c, &problem)));
    draft->wants_packing = c->packed != NULL;
    for (int i = 0; i < c->op->operand_count; i++) {
        const ops_tensor *tensor = operand_of(c, i);
        const char *may_be = c->op->operands[i].may_be;
        if (!tensor)
            continue;
        draft->tensors[i] = *tensor;
        if (c->packed && is_packable(c->op, i))
            draft->tensors[i].data = NULL;
        draft->in_place[i] = may_be && is_in_place(c, i, find_operand(c->op, may_be));
        draft->offset[i] =
            (int64_t)((uintptr_t)draft->tensors[i].data % 16) / dtypes[tensor->dtype].bytes;
    }
    point_at_own_tensors(draft);
    return OPS_OK;
}

ops_status ops_case_from_args(const void *args, ops_case **result) {
    REQUIRE(result);
    *result = NULL;
    ops_case draft;
    TRY(draft_from_args(args, &draft));
    return finish_case(&draft, result);
}

ops_status ops_case_copy(const ops_case *original, ops_case **result) {
    REQUIRE(result);
    *result = NULL;
    REQUIRE(original);
    return finish_case(original, result);
}

void ops_case_destroy(ops_case *self) {
    free(self);
}

const void *ops_case_args(const ops_case *self) {
    return &self->call.args;
}

const ops_operand *ops_case_operand(const ops_case *self, int index) {
    return index >= 0 && index < self->listed_count ? &self->listed[index] : NULL;
}

const char *ops_case_name(const ops_case *self) {
    return self->name;
}

int64_t ops_case_count(const ops_case *self) {
    return self->count;
}

int ops_case_wants_packing(const ops_case *self) {
    return self->wants_packing;
}

void ops_case_set_packed(ops_case *self, const ops_packed *packed) {
    if (self->call.op->packed_offset)
        *packed_slot(self->call.op, &self->call.args) = self->call.packed = packed;
}

double ops_case_flops(const ops_case *self) {
    return self->call.op->flops ? self->call.op->flops(&self->call.args) : 0;
}

double ops_case_bytes(const ops_case *self) {
    if (self->call.op->bytes)
        return self->call.op->bytes(&self->call.args);
    double bytes = 0;
    for (int i = 0; i < self->listed_count; i++) {
        const ops_tensor *t = self->listed[i].tensor;
        int64_t dense = bytes_of(t->dtype, ops_tensor_elements(t));
        bytes += (double)min64(dense, (int64_t)ops_tensor_bytes(t, NULL)) *
                 (self->listed[i].role == OPS_ROLE_UPDATED ? 2 : 1);
    }
    return bytes;
}
