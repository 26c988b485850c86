/* One row for each case, for spreadsheets. */
#include "bench/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A leading apostrophe keeps a spreadsheet from taking the text for a formula. */
static void print_text(const char *text, const char *suffix) {
    printf("\"%s", *text && strchr("=+-@\t\r", *text) ? "'" : "");
    for (; *text; text++)
        printf(*text == '"' ? "\"%c" : "%c", *text);
    printf("%s\"", suffix);
}

static void begin(const arena *a) {
    printf("case,name,count,solver,verified,us,gflops,gbps,share_of_limit,error,workspace_bytes");
    for (int i = 0; i < 2 * a->peer_count; i++) {
        putchar(',');
        print_text(a->peers[i / 2].name, i % 2 ? "_ratio" : "_us");
    }
    putchar('\n');
}

static void add(const arena *a, const case_result *r) {
    const contender_result *ops = &r->contenders[0];
    print_text(r->listed->line, "");
    putchar(',');
    print_text(r->listed->name, "");
    printf(",%" PRId64 ",%s,", r->listed->count, r->choice.solver);
    if (ops->outcome == OUTCOME_TIMED)
        printf("1,%.6g,%.4g,%.4g,%.3f,%.2g,%zu", ops->seconds * 1e6, r->flops / ops->seconds / 1e9,
               r->bytes / ops->seconds / 1e9, r->share_of_limit, ops->error,
               r->choice.workspace_bytes);
    else
        printf("0,,,,,,");
    for (int i = 1; i <= a->peer_count; i++)
        if (i < r->contender_count && r->contenders[i].outcome == OUTCOME_TIMED)
            printf(",%.6g,%.4g", r->contenders[i].seconds * 1e6, r->contenders[i].ratio);
        else
            printf(",,");
    putchar('\n');
}

const reporter csv_reporter = {.begin = begin, .add = add};
