/* From a case line to a case. */
#include "case/case.h"
#include "case/lexer.h"
#include "case/value.h"
#include "case/words.h"
#include "core/context.h"

#include <stdio.h>
#include <string.h>

/* A table of keys, with the record that they fill. */
typedef struct key_group {
    const case_key *keys;
    int count;
    void *record;
    bool given[MAX_KEYS];
} key_group;

typedef struct parser {
    const op_def *op;
    any_spec spec;
    common_spec common;
    tensor_spec tensors[OPS_MAX_OPERANDS];
    key_group own_keys, shared_keys, tensor_groups[OPS_MAX_OPERANDS];
} parser;

static ops_status find_operator(const lexed_line *line, const op_def **found) {
    const char *direction = "fwd";
    for (int i = 0; i < line->pair_count; i++)
        if (!strcmp(line->pairs[i].key, "dir"))
            direction = line->pairs[i].value;
    word_list names = {0}, directions = {0};
    for (const op_def *const *op = operators; *op; op++) {
        add_word(&names, (*op)->name);
        if (strcmp((*op)->name, line->operator_name) != 0)
            continue;
        if (!strcmp(direction_of(*op), direction)) {
            *found = *op;
            return OPS_OK;
        }
        add_word(&directions, direction_of(*op));
    }
    if (directions.count == 0)
        return UNKNOWN_WORD("operator", line->operator_name, &names);
    return UNSUPPORTED("%s has no dir=%.64s, only %s", line->operator_name, direction,
                       join_words(&directions).text);
}

static void start_group(key_group *group, const case_key *keys, int count, void *record) {
    *group = (key_group){.keys = keys, .count = count, .record = record};
    apply_fallbacks(keys, count, record);
}

/* Sets a key of one of the groups. `others` are keys that the caller has dealt with. */
static ops_status set_key(key_group *const *groups, int count, const char *name, const char *value,
                          const char *const *others) {
    word_list known = {0};
    for (int g = 0; g < count; g++)
        for (int i = 0; i < groups[g]->count; i++) {
            const case_key *key = &groups[g]->keys[i];
            if (!strcmp(key->name, name)) {
                groups[g]->given[i] = true;
                return parse_value(key, value, groups[g]->record);
            }
            add_word(&known, key->name);
        }
    while (others && *others)
        add_word(&known, *others++);
    return UNKNOWN_WORD("key", name, &known);
}

static ops_status set_tensor_key(parser *p, const char *key, const char *value) {
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(key, "."), key);
    int operand = find_operand(p->op, name);
    if (operand < 0) {
        word_list known = {0};
        for (int i = 0; i < p->op->operand_count; i++)
            add_word(&known, p->op->operands[i].name);
        return UNKNOWN_WORD("tensor", name, &known);
    }
    key_group *group = &p->tensor_groups[operand];
    return blame(name, set_key(&group, 1, strchr(key, '.') + 1, value, NULL));
}

static ops_status read_pair(parser *p, const char *key, const char *value, ops_case *draft) {
    if (!strcmp(key, "dir"))
        return OPS_OK;
    if (!strcmp(key, "name")) {
        if (snprintf(draft->name, sizeof draft->name, "%s", value) >= CASE_NAME_SIZE)
            return INVALID("name must be shorter than %d bytes", CASE_NAME_SIZE);
        return OPS_OK;
    }
    if (strchr(key, '.'))
        return set_tensor_key(p, key, value);
    return set_key((key_group *[]){&p->own_keys, &p->shared_keys}, 2, key, value,
                   (const char *[]){"name", "dir", NULL});
}

static ops_status read_pairs(parser *p, const lexed_line *line, ops_case *draft) {
    const case_syntax *syntax = p->op->syntax;
    p->op->defaults(&p->spec);
    start_group(&p->own_keys, syntax->keys, syntax->key_count, &p->spec);
    start_group(&p->shared_keys, common_keys, COMMON_KEYS, &p->common);
    p->common.packed = syntax->packed_by_default;
    for (int i = 0; i < p->op->operand_count; i++)
        start_group(&p->tensor_groups[i], tensor_keys, TENSOR_KEYS, &p->tensors[i]);

    for (int i = 0; i < line->pair_count; i++) {
        for (int earlier = 0; earlier < i; earlier++)
            if (!strcmp(line->pairs[earlier].key, line->pairs[i].key))
                return INVALID("%.64s is given twice", line->pairs[i].key);
        TRY(read_pair(p, line->pairs[i].key, line->pairs[i].value, draft));
    }
    for (int i = 0; i < syntax->key_count; i++)
        if (!syntax->keys[i].fallback && !p->own_keys.given[i])
            return INVALID("the key %s is required", syntax->keys[i].name);
    if (p->common.packed && !p->op->packed_offset)
        return INVALID("packed must be 0, since there are no weights to pack");
    return OPS_OK;
}

/* A new shape makes a tensor row-major, unless it has new strides too. */
static ops_status override_tensor(const parser *p, int operand, ops_case *draft) {
    const tensor_spec *spec = &p->tensors[operand];
    const bool *given = p->tensor_groups[operand].given;
    const char *name = p->op->operands[operand].name;
    ops_tensor *t = &draft->tensors[operand];
    if (given[TENSOR_SHAPE])
        *t = ops_tensor_dense(t->dtype ? t->dtype : p->common.dtype, NULL, spec->shape.count,
                              spec->shape.at);
    for (int key = 0; key < TENSOR_KEYS; key++)
        if (given[key] && !t->dtype)
            return INVALID("%s.%s is given, but the case has no %s", name, tensor_keys[key].name,
                           name);
    if (given[TENSOR_DTYPE])
        t->dtype = spec->dtype;
    if (given[TENSOR_STRIDES]) {
        if (spec->strides.count != t->rank)
            return INVALID("%s.strides must have %d values, one for each axis", name, t->rank);
        memcpy(t->strides, spec->strides.at, sizeof t->strides);
    }
    draft->offset[operand] = spec->offset;
    draft->in_place[operand] = spec->in_place;
    return OPS_OK;
}

static ops_status build_case(const op_def *op, const lexed_line *line, ops_case **result) {
    parser p = {.op = op};
    ops_case draft = {.call.op = op};
    TRY(read_pairs(&p, line, &draft));
    p.spec.args.head.math = p.common.math;
    p.spec.args.head.reproducible = p.common.reproducible;
    TRY(op->syntax->build(&p.spec, p.common.dtype, draft.tensors));
    for (int i = 0; i < op->operand_count; i++)
        TRY(override_tensor(&p, i, &draft));
    memcpy(&draft.call.args, &p.spec, op->args_bytes);
    draft.wants_packing = p.common.packed;
    draft.count = p.common.count;
    return finish_case(&draft, result);
}

ops_status ops_case_parse(const char *line, ops_case **result) {
    REQUIRE(result);
    *result = NULL;
    REQUIRE(line);
    lexed_line lexed;
    TRY(lex_line(line, &lexed));
    if (!lexed.operator_name)
        return OPS_OK;
    const op_def *op;
    TRY(find_operator(&lexed, &op));
    return blame(op->name, build_case(op, &lexed, result));
}
