/* Patterns are expression trees over a graph. The operands of Add and Mul match in either order. */
#ifndef PROVIDER_PATTERN_H
#define PROVIDER_PATTERN_H

#include "graph.h"

enum { MAX_OPERANDS = 3, MAX_VARIABLES = 12 };

typedef struct pattern {
    enum { OPERATOR, ALTERNATIVES, NAMED, NUMBER_NEAR, ANY_SCALAR } kind;
    const struct pattern *operands[MAX_OPERANDS]; /* further inputs of a node are not looked at */
    const char *name;
    bool (*condition)(const node *n);
    int variable;
    float number;
} pattern;

#define PATTERN(...) (&(const pattern){__VA_ARGS__})
#define OP_IF(test, op, ...) PATTERN(OPERATOR, {__VA_ARGS__}, op, test)
#define OP(op, ...) OP_IF(NULL, op, __VA_ARGS__)
#define EITHER(...) PATTERN(ALTERNATIVES, {__VA_ARGS__})
#define NUMBER(near) PATTERN(NUMBER_NEAR, .number = near)

/* Names a part, for use as &name. Deeply nested initializers take linters exponential time. */
#define PART(name, ...) static const pattern name = {ALTERNATIVES, {__VA_ARGS__}}

/* A variable stands for the same value wherever it appears. */
#define AS(index, inner) PATTERN(NAMED, {inner}, .variable = index)
#define ANY(index) AS(index, NULL)
#define SCALAR(index) AS(index, PATTERN(ANY_SCALAR))

typedef struct match {
    value *at[MAX_VARIABLES];
} match;

/* Leaves `m` as it was unless `v` matches. */
bool matches(const pattern *p, value *v, match *m);

#endif
