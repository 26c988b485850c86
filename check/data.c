#include "check/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHORT_BITS = 8, SHORT_BINADES = 7, SPECIALS_PER_TENSOR = 3 };

const ops_operand *find_named(const ops_case *c, const char *name) {
    EACH_OPERAND (i, operand, c)
        if (!strcmp(operand->name, name))
            return operand;
    return NULL;
}

/* The sizes vary too, or the sums of such short products would never need rounding. */
static double shortened(double value, int64_t position) {
    int exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(trunc(ldexp(fraction, SHORT_BITS)),
                 exponent - SHORT_BITS - (int)(position % SHORT_BINADES));
}

/* Maps a typical value of an operator's first input, or of either factor, to one that strains it.
 */
static double strained(const ops_case *c, const ops_operand *operand, double value) {
    if (is_integer_type(operand->tensor->dtype)) /* an int8 factor: the ends of its range */
        return fmod(value, 4) != 0 ? operand->high : operand->low;
    switch (kind_of(c)) {
    case OPS_KIND_ACT:
    case OPS_KIND_SOFTMAX: return value * 120 / operand->high; /* exp overflows f32 from 89 */
    case OPS_KIND_ATTENTION: return value * 100;
    case OPS_KIND_BATCHNORM:
    case OPS_KIND_LAYERNORM:
    case OPS_KIND_GROUPNORM: /* the squares' mean and the mean's square then share most digits */
        return value + (operand->tensor->dtype == OPS_F32 ? 5000 : 30);
    case OPS_KIND_RMSNORM: return value * 1000; /* the squares overflow f16 */
    case OPS_KIND_POOL: return -fabs(value);    /* padding with zeros then shows in a maximum */
    default: return fabs(value);
    }
}

/* Changes the whole block, so that an element which is broadcast changes once. */
static void reshape_values(const instance *self, int index, data_set set) {
    const ops_operand *operand = ops_case_operand(self->call, index);
    const block *b = &self->blocks[operand->same_as < 0 ? index : operand->same_as];
    ops_dtype dtype = operand->tensor->dtype;
    for (int64_t i = 0; i < block_elements(b, dtype); i++) {
        double value = ops_element_get(dtype, b->start, i);
        ops_element_set(dtype, b->start, i,
                        set == SET_SHORT ? shortened(value, i)
                                         : strained(self->call, operand, value));
    }
}

/* So few that most outputs stay finite; the last element is one, since tails have code of their
 * own. */
static void sprinkle(const ops_tensor *t, double special, uint64_t *seed) {
    int64_t count = ops_tensor_elements(t);
    for (int i = 0; i < SPECIALS_PER_TENSOR && i < count; i++) {
        uint64_t drawn = next_random(seed);
        set_element_at(t, i ? (int64_t)(drawn % (uint64_t)count) : count - 1,
                       drawn >> 63 ? special : -special);
    }
}

/* A number, or as #7f800001 the bits of an f32, which alone can spell a signalling NaN. */
static bool read_value(const char **text, ops_dtype dtype, void *element) {
    const char *start = *text + (**text == '#');
    char *end;
    if (**text == '#' && dtype == OPS_F32)
        memcpy(element, &(uint32_t){(uint32_t)strtoul(start, &end, 16)}, sizeof(uint32_t));
    else
        ops_element_set(dtype, element, 0, strtod(*text, &end));
    *text = end;
    return end > start;
}

static void store_element(const ops_tensor *t, int64_t position, const void *element) {
    if (ops_dtype_bits(t->dtype) == 4)
        set_element_at(t, position, ops_element_get(t->dtype, element, 0));
    else
        memcpy(address_at(t, position), element, ops_dtype_size(t->dtype));
}

typedef struct value_run {
    double element; /* room for one of any type */
    int64_t times;
} value_run;

/* Reads a list such as "1,nan,0*64". */
static bool read_runs(const ops_operand *operand, const char *list, value_run *runs, int *count) {
    for (const char *at = list;; at++) {
        value_run *run = &runs[(*count)++];
        char *end = NULL;
        bool fine = read_value(&at, operand->tensor->dtype, &run->element);
        run->times = fine && *at == '*' ? strtoll(at + 1, &end, 10) : 1;
        at = end ? end : at;
        if (!fine || run->times < 1 || (*at && *at != ','))
            return FAILED("the values of %s (%s) must be numbers joined by commas, as in "
                          "1,nan,0*64",
                          operand->name, list);
        if (!*at)
            return true;
    }
}

static bool repeat_list(const ops_operand *operand, const char *list) {
    value_run runs[VALUES_SIZE / 2] = {0};
    int run_count = 0;
    if (!read_runs(operand, list, runs, &run_count))
        return false;
    int64_t count = ops_tensor_elements(operand->tensor), position = 0;
    for (int i = 0; position < count; i = (i + 1) % run_count)
        for (int64_t left = runs[i].times; left > 0 && position < count; left--)
            store_element(operand->tensor, position++, &runs[i].element);
    return true;
}

static bool apply_values(const instance *self, const char *values) {
    char copy[VALUES_SIZE] = "", *rest;
    APPEND(copy, "%s", values);
    for (char *list = strtok_r(copy, " \t", &rest); list; list = strtok_r(NULL, " \t", &rest)) {
        const char *name = strsep(&list, "=");
        const ops_operand *operand = find_named(self->call, name);
        if (!operand || !list)
            return FAILED("the values (%s) must be NAME=LIST for tensors of the case, which has "
                          "no \"%s=\"",
                          values, name);
        if (!repeat_list(operand, list))
            return false;
    }
    return true;
}

/* Where small integers make no sum exact, they make its terms repeat, and then the roundings are
 * not independent, as the bounds assume. */
bool set_suits(const ops_case *c, data_set set) {
    switch (kind_of(c)) {
    case OPS_KIND_SOFTMAX:
    case OPS_KIND_BATCHNORM:
    case OPS_KIND_LAYERNORM:
    case OPS_KIND_GROUPNORM:
    case OPS_KIND_ATTENTION:
    case OPS_KIND_POOL_BACKWARD:
    case OPS_KIND_SOFTMAX_BACKWARD:
    case OPS_KIND_BATCHNORM_BACKWARD:
    case OPS_KIND_GROUPNORM_BACKWARD:
    case OPS_KIND_LAYERNORM_BACKWARD:
    case OPS_KIND_RMSNORM_BACKWARD:
    case OPS_KIND_ATTENTION_BACKWARD: return set != SET_INTEGERS;
    default: return true;
    }
}

bool fill_set(instance *self, data_set set, const job *j) {
    uint64_t seed = j->seed * DATA_SETS + set;
    instance_fill(self, set == SET_INTEGERS ? DATA_INTEGERS : DATA_MODEST, next_random(&seed));
    if (set == SET_GIVEN)
        return apply_values(self, j->values);
    bool has_two = is_product(self->call) || kind_of(self->call) == OPS_KIND_BINARY;
    EACH_OPERAND (i, operand, self->call) {
        if (set == SET_EXTREME && i <= 1 && is_int8_product(self->call))
            reshape_values(self, i, set);
        bool is_quantizing_scale = is_product(self->call) && operand->low > 0;
        if (operand->role == OPS_ROLE_OUTPUT || is_integer_type(operand->tensor->dtype) ||
            is_quantizing_scale)
            continue;
        if ((set == SET_SHORT || set == SET_EXTREME) && i <= has_two)
            reshape_values(self, i, set);
        if ((set == SET_NAN || set == SET_INF) && (i == 0 || has_two))
            sprinkle(operand->tensor, set == SET_NAN ? NAN : INFINITY, &seed);
    }
    return true;
}
