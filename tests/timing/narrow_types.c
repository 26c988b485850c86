/* Times each case line of standard input in f32, f16 and bf16, in turns, and prints a table of the
 * narrow types' speed over f32's: the median of the rounds' ratios. */
#include "harness/workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TYPES = 3, ROUNDS = 15 };

#define TURN_SECONDS 1e-3

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

/* The first call fills the caches with this type's data. */
static double take_turn(workload *w) {
    workload_run(w);
    double start = now();
    int calls = 0;
    do
        workload_run(w), calls++;
    while (now() - start < TURN_SECONDS);
    return (now() - start) / calls;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool create(workload *w, ops_context *context, const char *line, int type) {
    static const char *const names[TYPES] = {"f32", "f16", "bf16"};
    char typed[2 * OPS_LINE_SIZE];
    snprintf(typed, sizeof typed, "%s dtype=%s", line, names[type]);
    ops_case *model = NULL;
    bool made = succeeded(NULL, ops_case_parse(typed, &model)) &&
                workload_create(w, context, model, PLACE_ON_DEVICE) &&
                workload_fill(w, DATA_RANDOM, 1) && workload_pack(w) &&
                succeeded(context, workload_run(w));
    ops_case_destroy(model);
    return made;
}

static bool compare_types(ops_context *context, const char *line) {
    workload w[TYPES] = {0};
    bool made = true;
    for (int type = 0; type < TYPES; type++)
        made = made && create(&w[type], context, line, type);
    double figures[TYPES][ROUNDS]; /* f32's seconds, and the others' ratios */
    for (int round = 0; made && round < ROUNDS; round++)
        for (int type = 0; type < TYPES; type++)
            figures[type][round] =
                type ? figures[0][round] / take_turn(&w[type]) : take_turn(&w[0]);
    for (int type = 0; type < TYPES; type++) {
        qsort(figures[type], made ? ROUNDS : 0, sizeof(double), ascending);
        workload_destroy(&w[type]);
    }
    if (made)
        printf("| `%s` | %.1f | %.2f | %.2f |\n", line, 1e6 * figures[0][ROUNDS / 2],
               figures[1][ROUNDS / 2], figures[2][ROUNDS / 2]);
    else
        fprintf(stderr, "%s: %s\n", line, failure());
    return made;
}

int main(void) {
    ops_context *context;
    if (ops_context_create(NULL, &context) != OPS_OK) {
        fprintf(stderr, "%s\n", ops_last_error(NULL));
        return EXIT_FAILURE;
    }
    puts("| case | f32, us | f16 | bf16 |\n| --- | --- | --- | --- |");
    bool fine = true;
    for (char line[OPS_LINE_SIZE]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "#\r\n")] = '\0';
        if (line[strspn(line, " \t")])
            fine &= compare_types(context, line);
    }
    ops_context_destroy(context);
    return fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
