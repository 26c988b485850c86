#include "tests/values.h"

#include <inttypes.h>
#include <stdio.h>

const int repeat_counts[REPEAT_COUNTS] = {1, 17, 33, 65};

const char *const float_dtypes[] = {"bf16", "f16", "f32", NULL};

static double value_at(const pattern *p, int64_t position) {
    return p->values[position / (p->hold ? p->hold : 1) % p->count];
}

typedef struct expectation {
    const pattern *patterns;
    double tolerance;
} expectation;

static bool meets(workload *w, const instance *after, const ops_choice *choice, void *state) {
    (void)w, (void)choice;
    const expectation *e = state;
    for (const pattern *p = e->patterns; p->tensor; p++) {
        const ops_tensor *tensor = tensor_named(after, p->tensor);
        for (int64_t i = 0; i < ops_tensor_elements(tensor); i++) {
            double wanted = value_at(p, i), got = get_element(tensor, i);
            if (!(got == wanted || (isnan(got) && isnan(wanted)) ||
                  fabs(got / wanted - 1) <= e->tolerance))
                return FAILED("element %" PRId64 " of %s is %.9g, not %.9g", i, p->tensor, got,
                              wanted);
        }
    }
    return true;
}

void check_values(const pattern *given, const pattern *expected, double tolerance,
                  const char *format, ...) {
    char line[OPS_LINE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    workload w;
    make_workload(&w, "%s", line);
    for (const pattern *p = given; p->tensor; p++) {
        const ops_tensor *tensor = tensor_named(&w.before, p->tensor);
        for (int64_t i = 0; i < ops_tensor_elements(tensor); i++)
            set_element(tensor, i, value_at(p, i));
    }
    MUST(workload_load(&w));
    for_each_solver(&w, meets, &(expectation){expected, tolerance});
    judge_each_solver(&w, false);
    workload_destroy(&w);
}

void check_special_values(int period, const char *line) {
    static const double special[] = {NAN, INFINITY, -INFINITY};
    workload w;
    make_workload(&w, "%s", line);
    const ops_tensor *x = tensor_named(&w.before, "x");
    for (int64_t i = period / 2; i < ops_tensor_elements(x); i += period)
        set_element(x, i, special[i / period % LENGTH(special)]);
    MUST(workload_load(&w));
    judge_each_solver(&w, false);
    workload_destroy(&w);
}
