/* A row for each case, and below it what went wrong. */
#include "check/examine.h"
#include "check/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static void begin(report *r) {
    (void)r;
    printf("%-11s %7s %7s %6s %8s %8s %8s %8s %8s  %-17s  %s\n", "verdict", "worst", "rms", "bias",
           "ulps", "nmse", "diff1", "diff2", "diff3", "appears", "case");
}

static void print_measures(const result *r) {
    const ops_verdict *v = &r->measures;
    if (v->size)
        printf(" %7.2g %7.2g %6.2f %8.2g %8.1e %8.1e %8.1e %8.1e", v->worst_share, v->rms, v->bias,
               v->ulps, v->nmse, v->diff1, v->diff2, v->diff3);
    else
        printf("%68s", "");
    printf("  %-17s", r->appears);
}

static void add(report *r, const entry *e) {
    (void)r;
    const result *found = e->result;
    char verdict[LABEL_SIZE] = "", notes[TEXT_SIZE] = "", declared[LABEL_SIZE];
    for (const char *c = outcome_names[found->outcome]; *c; c++)
        APPEND(verdict, "%c", is_fault(found->outcome) ? toupper(*c) : *c);
    printf("%-11s", verdict);
    print_measures(found);

    describe_class(&found->declared, declared);
    if (*e->job->name)
        APPEND(notes, "; %s", e->job->name);
    if (found->outcome == OUTCOME_UNSUPPORTED)
        APPEND(notes, "; %s", found->message);
    else if (strcmp(declared, "f32") != 0)
        APPEND(notes, "; declares %s", declared);
    if (found->measures.size && found->measures.checked < found->elements)
        APPEND(notes, "; judged %" PRId64 " of %" PRId64 " elements", found->measures.checked,
               found->elements);
    printf("  %s%s%s\n", e->job->line, *notes ? "  #" : "", *notes ? notes + 1 : "");
    if (found->outcome != OUTCOME_PASS && found->outcome != OUTCOME_UNSUPPORTED)
        print_details(stdout, e, "    ");
}

const report_writer table_writer = {begin, add};
