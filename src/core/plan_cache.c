#include "core/plan_cache.h"

#include "backend/delegate.h"
#include "core/packed.h"
#include "tune/cache.h"
#include "tune/tuner.h"

#include <string.h>

enum { MAX_KEY_WORDS = MAX_ARGS_BYTES / 8 + OPS_MAX_OPERANDS * 2 * OPS_MAX_RANK + 4 };

enum { LONGEST_LABEL = 511 };

typedef struct key {
    size_t count;
    uint64_t hash;
    uint64_t words[MAX_KEY_WORDS];
} key;

/* Followed in memory by the used part of the plan, the key's words and the plan's label. */
typedef struct entry {
    size_t key_count;
    const uint64_t *key_words;
} entry;

struct plan_cache {
    unsigned revision;                             /* of the tuning cache, when this was empty */
    entry *sets[PLAN_CACHE_SETS][PLAN_CACHE_WAYS]; /* most recently used first */
};

/* Two words at a time. */
typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));

/* Fletcher's sums, which cost one cycle a pair, where a multiplying hash costs three a word. */
typedef struct checksum {
    pair plain, weighted;
} checksum;

static void add_pair(checksum *sum, pair words) {
    sum->plain += words;
    sum->weighted += sum->plain;
}

static uint64_t mix(checksum sum, uint64_t more) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t all = ((sum.plain[0] * golden + sum.plain[1]) * golden + sum.weighted[0]) * golden +
                   sum.weighted[1] + more * golden;
    return (all ^ all >> 32) * golden >> 32;
}

/* Each gives what it adds to the sum of the key's words. */
static uint64_t copy_words(uint64_t *restrict to, const uint64_t *restrict from, size_t count) {
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        sum += to[i] = from[i];
    return sum;
}

static uint64_t replace_word(uint64_t *word, uint64_t value) {
    uint64_t old = *word;
    *word = value;
    return value - old;
}

/* The argument struct with each tensor pointer replaced by the tensor's type, rank and alignment,
 * then all sizes and strides. */
static void make_key(const ops_context *context, const call *c, key *k) {
    const op_def *op = c->op;
    const machine here = {.device = context->machine.device}; /* safe from the stores below */
    uint64_t *words = k->words, *end = words + op->args_bytes / 8;
    uint64_t args_sum = copy_words(words, c->args.words, op->args_bytes / 8);
    checksum sum = {0};
    for (const operand_def *def = op->operands, *last = def + op->operand_count; def < last;
         def++) {
        const ops_tensor *t = *(const ops_tensor *const *)((const char *)&c->args + def->offset);
        if (!t)
            continue;
        /* The rank is not checked yet. A bad one never gets into the cache. */
        uint64_t rank = (uint64_t)min64((uint32_t)t->rank, OPS_MAX_RANK + 1);
        args_sum +=
            replace_word(&words[def->offset / 8], (uint64_t)(uint32_t)t->dtype << 32 | rank << 8 |
                                                      alignment_class(&here, t->data));
        for (uint64_t axis = 0; axis < rank && rank <= OPS_MAX_RANK; axis++, end += 2)
            add_pair(&sum,
                     *(pair *)end = (pair){(uint64_t)t->shape[axis], (uint64_t)t->strides[axis]});
    }
    if (c->packed) {
        const machine *m = &c->packed->machine;
        args_sum +=
            replace_word(&words[op->packed_offset / 8], (uint64_t)c->packed->format.variant + 1);
        *end++ = (uintptr_t)c->packed->format.layout;
        *end++ = c->packed->arrangement;
        *end++ = (uint64_t)m->device_index << 32 | m->device << 24 | m->capability << 8 | m->isa;
    }
    k->count = (size_t)(end - words);
    k->hash = mix(sum, args_sum);
}

static ops_status make_entry(ops_context *context, const call *c, const key *k, entry **made) {
    plan p;
    char label[OPS_LINE_SIZE];
    *label = '\0';
    TRY(decide_plan(context, c, PLAN_TO_RUN, &p));
    if (context->device->instruments)
        TRY(ops_format(&c->args, label));
    label[LONGEST_LABEL] = '\0';
    size_t plan_bytes =
        offsetof(plan, problem) + (size_t)round_up((int64_t)c->op->problem_bytes, 8);
    size_t key_bytes = k->count * 8, label_bytes = strlen(label) + 1;
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof(entry) + plan_bytes + key_bytes + label_bytes,
                 &memory));
    entry *e = *made = memory;
    char *after_plan = (char *)(e + 1) + plan_bytes;
    e->key_count = k->count;
    e->key_words = memcpy(after_plan, k->words, key_bytes);
    p.label = memcpy(after_plan + key_bytes, label, label_bytes);
    memcpy(e + 1, &p, plan_bytes);
    return OPS_OK;
}

static const plan *plan_in(const entry *e) {
    return (const plan *)(e + 1);
}

static bool matches(const entry *e, const key *k) {
    return e && e->key_count == k->count && !memcmp(e->key_words, k->words, k->count * 8);
}

static ops_status start_afresh(ops_context *context, unsigned revision) {
    forget_plans(context);
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof *context->plans, &memory));
    context->plans = memset(memory, 0, sizeof *context->plans);
    context->plans->revision = revision;
    return OPS_OK;
}

ops_status find_plan(ops_context *context, const call *c, const plan **found) {
    if (context->delegate) {
        TRY(find_delegated_plan(context->delegate, c, found));
        if (*found)
            return OPS_OK;
    }
    unsigned revision = context->tuning->revision;
    if (!context->plans || context->plans->revision != revision)
        TRY(start_afresh(context, revision));
    key k;
    make_key(context, c, &k);
    entry **set = context->plans->sets[k.hash % PLAN_CACHE_SETS];
    int way = 0;
    while (way < PLAN_CACHE_WAYS && !matches(set[way], &k))
        way++;
    if (way == PLAN_CACHE_WAYS || (plan_in(set[way])->awaits_tuning && !is_capturing(context))) {
        entry *made;
        TRY(make_entry(context, c, &k, &made));
        way -= way == PLAN_CACHE_WAYS;
        release(&context->options.allocator, set[way]);
        set[way] = made;
    }
    entry *used = set[way];
    for (; way > 0; way--)
        set[way] = set[way - 1];
    set[0] = used;
    *found = plan_in(used);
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
