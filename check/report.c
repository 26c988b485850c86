#include "check/report.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

const char *const outcome_names[OUTCOMES] = {"pass",  "fail",    "unsupported",
                                             "crash", "timeout", "error"};

static const report_writer *const writers[] = {&table_writer, &jsonl_writer, &junit_writer};

void report_begin(report *r, report_format format, const char *title) {
    *r = (report){.format = format, .title = title};
    if (writers[format]->begin)
        writers[format]->begin(r);
}

void report_add(report *r, const entry *e) {
    r->counts[e->result->outcome]++;
    r->faults_by_set[e->result->set] += is_fault(e->result->outcome);
    writers[r->format]->add(r, e);
    fflush(stdout);
}

static void print_finding(FILE *to, const result *r, const char *indent, const char *label) {
    fprintf(to, "%s%s%s\n", indent, label, r->message);
    if (*r->where)
        fprintf(to, "%swhere: %s\n", indent, r->where);
}

void print_details(FILE *to, const entry *e, const char *indent) {
    char label[LABEL_SIZE] = "";
    if (is_fault(e->result->outcome))
        APPEND(label, "on the %s data: ", set_names[e->result->set]);
    print_finding(to, e->result, indent, label);
    if (*e->command)
        fprintf(to, "%srepeat: %s\n", indent, e->command);
    if (e->shrunk)
        print_finding(to, e->shrunk, indent, "which gives: ");
}

static void print_summary(FILE *to, const report *r, int64_t faults) {
    fprintf(to, "%s:", r->title);
    for (outcome o = 0; o < OUTCOMES; o++)
        if (o != OUTCOME_ERROR || r->counts[o])
            fprintf(to, "%s %" PRId64 " %s", o ? "," : "", r->counts[o], outcome_names[o]);
    fputs(faults ? "\nfaults by data set:" : "", to);
    for (data_set set = 0; set < DATA_SETS; set++)
        if (r->faults_by_set[set])
            fprintf(to, " %s %" PRId64, set_names[set], r->faults_by_set[set]);
    fputs(faults || r->counts[OUTCOME_PASS] ? "\n" : "\nnothing was judged, so this is no pass\n",
          to);
}

int report_end(report *r) {
    if (writers[r->format]->end)
        writers[r->format]->end(r);
    int64_t faults =
        r->counts[OUTCOME_FAIL] + r->counts[OUTCOME_CRASH] + r->counts[OUTCOME_TIMEOUT];
    print_summary(r->format == FORMAT_TABLE ? stdout : stderr, r, faults);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "ops-check: cannot write the report: %s\n", strerror(errno));
        return EXIT_USAGE;
    }
    if (!faults && r->counts[OUTCOME_ERROR])
        return EXIT_USAGE;
    return faults || !r->counts[OUTCOME_PASS] ? EXIT_FAULT : 0;
}
