/* JUnit XML. A wrong result is a failure, a crash or a time-out an error, and an unsupported case
 * is skipped. */
#include "check/report.h"
#include "check/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_text(char **text, size_t *size) {
    FILE *stream = open_memstream(text, size);
    if (!stream) {
        perror("ops-check");
        exit(EXIT_USAGE);
    }
    return stream;
}

static void begin(report *r) {
    r->held = open_text(&r->held_text, &r->held_size);
}

static void add_fault(FILE *to, const entry *e) {
    outcome o = e->result->outcome;
    const char *tag = o == OUTCOME_FAIL          ? "failure"
                      : o == OUTCOME_UNSUPPORTED ? "skipped"
                                                 : "error";
    char *details;
    size_t size;
    FILE *stream = open_text(&details, &size);
    print_details(stream, e, "");
    fclose(stream);
    fprintf(to, "    <%s type=\"%s\" message=\"", tag, outcome_names[o]);
    put_xml(to, e->result->message);
    fputs("\">", to);
    put_xml(to, details);
    fprintf(to, "</%s>\n", tag);
    free(details);
}

static void add(report *r, const entry *e) {
    FILE *to = r->held;
    const ops_verdict *v = &e->result->measures;
    fprintf(to, "  <testcase classname=\"%.*s\" name=\"", (int)strcspn(e->job->line, " "),
            e->job->line);
    put_xml(to, e->job->line);
    fputs(*e->job->name ? " # " : "", to);
    put_xml(to, e->job->name);
    fprintf(to, "\" time=\"%.3f\">\n", e->result->seconds);
    if (e->result->outcome != OUTCOME_PASS)
        add_fault(to, e);
    if (v->size)
        fprintf(to,
                "    <system-out>worst=%.3g rms=%.3g bias=%.3g ulps=%.3g nmse=%.3g diff1=%.3g "
                "diff2=%.3g diff3=%.3g appears=%s</system-out>\n",
                v->worst_share, v->rms, v->bias, v->ulps, v->nmse, v->diff1, v->diff2, v->diff3,
                e->result->appears);
    fputs("  </testcase>\n", to);
}

static void end(report *r) {
    const int64_t *n = r->counts;
    int64_t errors = n[OUTCOME_CRASH] + n[OUTCOME_TIMEOUT] + n[OUTCOME_ERROR];
    fclose(r->held);
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"", stdout);
    put_xml(stdout, r->title);
    printf("\" tests=\"%" PRId64 "\" failures=\"%" PRId64 "\" errors=\"%" PRId64
           "\" skipped=\"%" PRId64 "\">\n%s</testsuite>\n",
           n[OUTCOME_PASS] + n[OUTCOME_FAIL] + n[OUTCOME_UNSUPPORTED] + errors, n[OUTCOME_FAIL],
           errors, n[OUTCOME_UNSUPPORTED], r->held_text);
    free(r->held_text);
}

const report_writer junit_writer = {begin, add, end};
