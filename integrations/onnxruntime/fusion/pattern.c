#include "fusion/pattern.h"

/* Exporters print constants with different numbers of digits. */
static const float tolerance = 2e-7F;

/* A constant of more axes than its partner would change the result's rank. */
static bool keeps_rank(const node *n) {
    const value *a = n->inputs[0], *b = n->inputs[1];
    if (!b || a->is_constant == b->is_constant)
        return true;
    const value *constant = a->is_constant ? a : b, *other = a->is_constant ? b : a;
    return element_count(constant) != 1 || constant->rank <= other->rank;
}

static bool operands_match(const pattern *p, const node *n, bool swapped, match *m) {
    match trial = *m;
    for (int i = 0; i < MAX_OPERANDS && p->operands[i]; i++)
        if (!matches(p->operands[i], n->inputs[swapped ? 1 - i : i], &trial))
            return false;
    *m = trial;
    return true;
}

static bool node_matches(const pattern *p, const node *n, match *m) {
    if (!is_op(n, p->name) || (p->condition ? !p->condition(n) : !keeps_rank(n)))
        return false;
    bool commutes = is_op(n, "Add") || is_op(n, "Mul");
    return operands_match(p, n, false, m) || (commutes && operands_match(p, n, true, m));
}

bool matches(const pattern *p, value *v, match *m) {
    float number;
    if (!v)
        return false;
    switch (p->kind) {
    case OPERATOR: return node_matches(p, v->producer, m);
    case ALTERNATIVES:
        for (int i = 0; i < MAX_OPERANDS && p->operands[i]; i++)
            if (matches(p->operands[i], v, m))
                return true;
        return false;
    case NAMED:
        if (m->at[p->variable])
            return m->at[p->variable] == v;
        if (p->operands[0] && !matches(p->operands[0], v, m))
            return false;
        m->at[p->variable] = v;
        return true;
    case NUMBER_NEAR:
        return is_scalar(v, &number) && fabsf(number - p->number) <= tolerance * fabsf(p->number);
    case ANY_SCALAR: return is_scalar(v, &number);
    }
    return false;
}
