#include "core/plan_cache.h"

#include "core/choose.h"
#include "core/packed.h"

#include <string.h>

enum { MAX_KEY_WORDS = MAX_ARGS_BYTES / 8 + OPS_MAX_OPERANDS * 2 * OPS_MAX_RANK + 4 };

typedef struct key {
    size_t count;
    uint64_t words[MAX_KEY_WORDS];
} key;

/* Followed in memory by the used part of the plan, and then by the key's words. */
typedef struct entry {
    size_t key_count;
    const uint64_t *key_words;
} entry;

struct plan_cache {
    entry *sets[PLAN_CACHE_SETS][PLAN_CACHE_WAYS]; /* most recently used first */
};

/* The argument struct with each tensor pointer replaced by the tensor's type, rank and alignment,
 * then all sizes and strides. */
static void make_key(const ops_context *context, const call *c, key *k) {
    const op_def *op = c->op;
    uint64_t *end = k->words + op->args_bytes / 8;
    memcpy(k->words, &c->args, op->args_bytes);
    for (int i = 0; i < op->operand_count; i++) {
        const ops_tensor *t = operand_of(c, i);
        if (!t)
            continue;
        int rank = (int)clamp64(t->rank, -1, OPS_MAX_RANK + 1); /* it is not checked yet */
        k->words[op->operands[i].offset / 8] = (uint64_t)t->dtype << 32 | (uint8_t)rank << 8 |
                                               alignment_class(&context->machine, t->data);
        for (int axis = 0; axis < rank && axis < OPS_MAX_RANK; axis++) {
            *end++ = (uint64_t)t->shape[axis];
            *end++ = (uint64_t)t->strides[axis];
        }
    }
    if (c->packed) {
        const machine *m = &c->packed->machine;
        k->words[op->packed_offset / 8] = (uint64_t)c->packed->format.variant + 1;
        *end++ = (uintptr_t)c->packed->format.layout;
        *end++ = c->packed->arrangement;
        *end++ = (uint64_t)m->device_index << 32 | m->device << 16 | m->isa;
    }
    k->count = (size_t)(end - k->words);
}

/* A weighted sum, whose terms the CPU can form in parallel, and one round of mixing. */
static uint64_t hash_key(const key *k) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t sum = 0, running = 0;
    for (size_t i = 0; i < k->count; i++) {
        running += k->words[i];
        sum = (sum << 5 | sum >> 59) + running;
    }
    return (sum ^ sum >> 32) * golden >> 40;
}

static ops_status make_entry(ops_context *context, const call *c, const key *k, entry **made) {
    plan p;
    TRY(make_plan(context, c, PLAN_TO_RUN, &p));
    size_t plan_bytes =
        offsetof(plan, problem) + (size_t)round_up((int64_t)c->op->problem_bytes, 8);
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof(entry) + plan_bytes + k->count * 8, &memory));
    entry *e = *made = memory;
    memcpy(e + 1, &p, plan_bytes);
    e->key_count = k->count;
    e->key_words = memcpy((char *)(e + 1) + plan_bytes, k->words, k->count * 8);
    return OPS_OK;
}

static bool matches(const entry *e, const key *k) {
    return e && e->key_count == k->count && !memcmp(e->key_words, k->words, k->count * 8);
}

ops_status find_plan(ops_context *context, const call *c, const plan **found) {
    if (!context->plans) {
        void *memory;
        TRY(allocate(&context->options.allocator, sizeof *context->plans, &memory));
        context->plans = memset(memory, 0, sizeof *context->plans);
    }
    key k;
    make_key(context, c, &k);
    entry **set = context->plans->sets[hash_key(&k) % PLAN_CACHE_SETS];
    int way = 0;
    while (way < PLAN_CACHE_WAYS && !matches(set[way], &k))
        way++;
    if (way == PLAN_CACHE_WAYS) {
        entry *made;
        TRY(make_entry(context, c, &k, &made));
        release(&context->options.allocator, set[--way]);
        set[way] = made;
    }
    entry *used = set[way];
    for (; way > 0; way--)
        set[way] = set[way - 1];
    set[0] = used;
    *found = (const plan *)(used + 1);
    return OPS_OK;
}

void forget_plans(ops_context *context) {
    if (!context->plans)
        return;
    for (int set = 0; set < PLAN_CACHE_SETS; set++)
        for (int way = 0; way < PLAN_CACHE_WAYS; way++)
            release(&context->options.allocator, context->plans->sets[set][way]);
    release(&context->options.allocator, context->plans);
    context->plans = NULL;
}
