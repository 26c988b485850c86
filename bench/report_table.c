/* The report for people: a row for each case, then the totals. */
#include "bench/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Over the cases that both libops and one peer ran. */
typedef struct tally {
    int cases;
    double log_ratios, own_seconds, peer_seconds;
} tally;

enum { COSTLIEST = 5 };

typedef struct cost {
    const listed_case *listed;
    double seconds; /* times the count */
} cost;

static struct {
    cost costliest[COSTLIEST + 1]; /* in falling order; the last is spare */
    tally by_contender[MAX_CONTENDERS], fastest;
    double lowest_ratio;
} totals;

static int column_width(const plugin *peer) {
    return (int)fmax(7, (double)strcspn(peer->name, ":"));
}

static void begin(const arena *a) {
    printf("libops %s on %s", ops_version(), ops_context_isa(a->context));
    if (ops_context_device(a->context) == OPS_DEVICE_CPU)
        printf(", threads: %d%s", ops_context_threads(a->context),
               a->options->cold ? ", cold caches" : "");
    for (int i = 0; i < a->options->peer_count; i++)
        printf("; %s is %s", a->peers[i].name,
               *a->peers[i].session.version ? a->peers[i].session.version : "a plugin");
    printf("\n%s\n%-22s %11s %15s %6s %8s %9s",
           a->peer_count ? "A ratio is the peer's time over libops': above 1, libops is faster.\n"
                         : "",
           "solver", "time, us", "rate", "limit", "error", "workspace");
    for (int i = 0; i < a->peer_count; i++)
        printf(" %*.*s", column_width(&a->peers[i]), (int)strcspn(a->peers[i].name, ":"),
               a->peers[i].name);
    puts("  case");
}

static void count(tally *t, const case_result *r, double ratio) {
    double seconds = (double)r->listed->count * r->contenders[0].seconds;
    t->cases++;
    t->log_ratios += log(ratio);
    t->own_seconds += seconds;
    t->peer_seconds += seconds * ratio;
}

static void rank_cost(const case_result *r) {
    cost added = {r->listed, (double)r->listed->count * r->contenders[0].seconds};
    int place = COSTLIEST;
    for (; place > 0 && totals.costliest[place - 1].seconds < added.seconds; place--)
        totals.costliest[place] = totals.costliest[place - 1];
    totals.costliest[place] = added;
}

static void print_costliest(void) {
    puts("where the time goes:");
    for (const cost *c = totals.costliest; c < totals.costliest + COSTLIEST && c->listed; c++)
        printf("%7.1f%%  %s count=%" PRId64 "\n",
               100 * c->seconds / totals.by_contender[0].own_seconds, c->listed->line,
               c->listed->count);
}

static void print_measures(const arena *a, const case_result *r) {
    const contender_result *ops = &r->contenders[0];
    printf("%-22s %11.2f %7.1f %-7s %5.0f%% %8.1e %5zu KiB", r->choice.solver, ops->seconds * 1e6,
           (r->memory_bound ? r->bytes : r->flops) / ops->seconds / 1e9,
           r->memory_bound ? "GB/s" : "GFLOP/s", 100 * r->share_of_limit, ops->error,
           (r->choice.workspace_bytes + 1023) / 1024);
    for (int i = 1; i < r->contender_count; i++) {
        const contender_result *peer = &r->contenders[i];
        int width = column_width(&a->peers[i - 1]);
        if (peer->outcome == OUTCOME_TIMED)
            printf(" %*.2fx", width - 1, peer->ratio);
        else
            printf(" %*s", width, peer->outcome == OUTCOME_WRONG ? "WRONG" : "-");
    }
}

static void add(const arena *a, const case_result *r) {
    const listed_case *listed = r->listed;
    if (r->contenders[0].outcome == OUTCOME_TIMED)
        print_measures(a, r);
    else
        printf("%-22s", r->contenders[0].outcome == OUTCOME_WRONG ? "WRONG" : "unsupported");
    printf("  %s", listed->line);
    if (listed->count != 1)
        printf(" count=%" PRId64, listed->count);
    if (*listed->name)
        printf("  # ");
    for (const char *c = listed->name; *c; c++) /* a name must not steer the terminal */
        putchar((unsigned char)*c < ' ' || *c == '\x7f' ? '?' : *c);
    putchar('\n');

    for (int i = 0; i < r->contender_count; i++)
        if (r->contenders[i].outcome == OUTCOME_TIMED)
            count(&totals.by_contender[i], r, r->contenders[i].ratio);
    if (r->contenders[0].outcome == OUTCOME_TIMED)
        rank_cost(r);
    if (r->ratio > 0) {
        count(&totals.fastest, r, r->ratio);
        totals.lowest_ratio =
            totals.fastest.cases > 1 ? fmin(totals.lowest_ratio, r->ratio) : r->ratio;
    }
}

static void print_tally(const char *name, const tally *t) {
    if (t->cases && t->own_seconds > 0)
        printf("against %s: weighted total %.2fx, geometric mean %.2fx, over %d cases\n", name,
               t->peer_seconds / t->own_seconds, exp(t->log_ratios / t->cases), t->cases);
}

static void end(const arena *a) {
    if (totals.by_contender[0].cases < 2)
        return;
    printf("\ntotal, weighted by count: %.3f ms over %d cases\n",
           totals.by_contender[0].own_seconds * 1e3, totals.by_contender[0].cases);
    print_costliest();
    for (int i = 0; i < a->peer_count; i++)
        print_tally(a->peers[i].name, &totals.by_contender[i + 1]);
    if (a->options->peer_count > 1)
        print_tally("the fastest peer", &totals.fastest);
    if (totals.fastest.cases)
        printf("lowest ratio to the fastest peer: %.2fx\n", totals.lowest_ratio);
}

const reporter table_reporter = {begin, add, end};
