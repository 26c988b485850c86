#include "tune/trial.h"

#include "core/packed.h"

#include <math.h>

/* A call with huge strides may span far more memory than its caller has touched. */
#define MOST_BYTES ((size_t)4 << 30)
enum { MOST_GAP_BYTES = 256 << 20 };

/* Data repeats after so many elements, a prime. */
enum { PATTERN_LENGTH = 1021 };

ops_status draft_for_tuning(const ops_context *context, const call *c, plan_purpose purpose,
                            ops_case *draft) {
    TRY(draft_from_args(&c->args, draft));
    draft->wants_packing |= purpose == PLAN_TO_PACK;
    for (int i = 0; i < c->op->operand_count; i++) {
        const ops_tensor *t = &draft->tensors[i];
        bool packed = draft->wants_packing && is_packable(c->op, i);
        int bytes_past = alignment_class(&context->machine, t->data) % 16;
        draft->in_place[i] = false;
        draft->offset[i] = t->dtype && !packed ? bytes_past / dtypes[t->dtype].bytes : 0;
    }
    return OPS_OK;
}

/* Typical values matter: zeros draw less power, and an index must be in range. */
static void make_pattern(const trial *t, int operand, void *pattern) {
    const call *c = &t->copy.call;
    ops_dtype dtype = t->copy.tensors[operand].dtype;
    ops_operand typical = {.tensor = (ops_tensor *)operand_of(c, operand), .low = -1, .high = 1};
    if (c->op->refine_operand)
        c->op->refine_operand(&c->args, operand, &typical);
    const double golden = 0.6180339887498949;
    for (int i = 0; i < PATTERN_LENGTH * (is_4_bits(dtype) ? 2 : 1); i++) {
        double place = fmod(golden * (i + 1) * (i + 1 + operand), 1);
        ops_element_set(dtype, pattern, i, typical.low + (typical.high - typical.low) * place);
    }
}

static ops_status fill_operand(const trial *t, int operand, char *start, size_t bytes) {
    uint64_t pattern[PATTERN_LENGTH] = {0};
    make_pattern(t, operand, pattern);
    size_t period = PATTERN_LENGTH * ops_dtype_size(t->copy.tensors[operand].dtype);
    TRY(ops_memcpy(t->context, start, pattern, period < bytes ? period : bytes));
    TRY(ops_synchronize(t->context));
    for (size_t done = period; done < bytes; done *= 2)
        TRY(ops_memcpy(t->context, start + done, start, bytes - done < done ? bytes - done : done));
    return OPS_OK;
}

static ops_status make_operand(trial *t, int operand) {
    ops_tensor *tensor = &t->copy.tensors[operand];
    size_t before = t->plan.extent[operand].before, bytes = t->plan.extent[operand].bytes;
    size_t lead = (size_t)round_up((int64_t)before, DEVICE_ALIGNMENT) +
                  (size_t)t->copy.offset[operand] * ops_dtype_size(tensor->dtype);
    TRY(ops_malloc(t->context, lead - before + bytes, &t->memory[operand]));
    tensor->data = (char *)t->memory[operand] + lead;
    return fill_operand(t, operand, (char *)tensor->data - before, bytes);
}

static ops_status check_size(const trial *t) {
    size_t spanned = 0, used = 0;
    for (int i = 0; i < t->copy.call.op->operand_count; i++) {
        const ops_tensor *tensor = &t->copy.tensors[i];
        int64_t dense = ops_tensor_elements(tensor) * (int64_t)ops_dtype_size(tensor->dtype);
        spanned += t->plan.extent[i].bytes;
        used += (size_t)min64(dense, (int64_t)t->plan.extent[i].bytes);
    }
    if (spanned > MOST_BYTES || spanned - used > used + MOST_GAP_BYTES)
        return UNSUPPORTED("its tensors span %zu bytes, too many to copy for tuning", spanned);
    return OPS_OK;
}

ops_status start_trial(trial *t, ops_context *context, const call *c, plan_purpose purpose,
                       const plan *p) {
    *t = (trial){.context = context, .purpose = purpose, .plan = *p};
    TRY(draft_for_tuning(context, c, purpose, &t->copy));
    TRY(check_size(t));
    for (int i = 0; i < c->op->operand_count; i++) {
        if (c->packed && is_packable(c->op, i)) /* they are the library's, and only read */
            t->copy.tensors[i] = c->packed->stored[i];
        else if (t->copy.tensors[i].dtype)
            TRY(make_operand(t, i));
        if (purpose == PLAN_TO_PACK && is_packable(c->op, i))
            t->plan.occupied &= ~(1U << i);
    }
    return OPS_OK;
}

void end_trial(trial *t) {
    ops_synchronize(t->context);
    for (int i = 0; i < OPS_MAX_OPERANDS; i++)
        ops_free(t->context, t->memory[i]);
    for (int i = 0; i < t->packed_count; i++)
        ops_packed_destroy(t->packed[i]);
    ops_free(t->context, t->workspace.memory);
}

/* Gives a call its weights in the format of the trial's plan. */
static ops_status pack_weights(trial *t, call *c) {
    int found = 0;
    while (found < t->packed_count && !same_format(t->packed[found]->format, t->plan.config.format))
        found++;
    if (found == t->packed_count) {
        TRY(pack_for_plan(t->context, c, &t->plan, &t->packed[found]));
        t->packed_count++;
    }
    return adopt_packed(c, t->packed[found]);
}

/* The context's own workspace never shrinks, and the caller's is the caller's. */
static ops_status grow_workspace(trial *t) {
    size_t bytes = t->plan.workspace_bytes;
    if (bytes <= t->workspace.bytes)
        return OPS_OK;
    ops_free(t->context, t->workspace.memory);
    t->workspace = (buffer){0};
    TRY(ops_malloc(t->context, bytes, &t->workspace.memory));
    t->workspace.bytes = bytes;
    return OPS_OK;
}

typedef struct turn {
    trial *trial;
    call call;
    int repeats;
} turn;

static ops_status take_turn(void *state) {
    const turn *self = state;
    for (int i = 0; i < self->repeats; i++)
        TRY(execute(self->trial->context, &self->call, &self->trial->plan));
    return OPS_OK;
}

ops_status time_method(trial *t, const method *m, int repeats, bool warm_up, double *seconds) {
    ops_context *context = t->context;
    turn runs = {t, t->copy.call, 1};
    adopt_method(&t->plan, m);
    if (t->purpose == PLAN_TO_PACK)
        TRY(pack_weights(t, &runs.call));
    TRY(grow_workspace(t));

    buffer callers = context->callers_workspace;
    context->callers_workspace = t->workspace;
    ops_status status = warm_up ? take_turn(&runs) : OPS_OK;
    runs.repeats = repeats;
    if (status == OPS_OK)
        status = time_on_device(context, take_turn, &runs, warm_up, seconds);
    context->callers_workspace = callers;
    if (status == OPS_OK)
        *seconds /= repeats;
    return status;
}
