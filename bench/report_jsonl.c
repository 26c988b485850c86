/* One JSON object for each case. docs/benchmarking.md lists the members. */
#include "bench/report.h"

#include <jansson.h>
#include <math.h>

/* JSON is UTF-8; in other text, each byte beyond ASCII becomes a question mark. */
static json_t *text(const char *string) {
    json_t *made = json_string(string);
    if (made)
        return made;
    char plain[OPS_LINE_SIZE] = "";
    for (size_t i = 0; string[i] && i < sizeof plain - 1; i++)
        plain[i] = (unsigned char)string[i] < 0x80 ? string[i] : '?';
    return json_string(plain);
}

static json_t *number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static void set_within(json_t *line, const char *object, const char *key, json_t *value) {
    if (!json_object_get(line, object))
        json_object_set_new(line, object, json_object());
    json_object_set_new(json_object_get(line, object), key, value);
}

static void add_contender(json_t *line, const contender_result *c, bool is_peer) {
    if (c->outcome != OUTCOME_TIMED) {
        set_within(line, c->outcome == OUTCOME_WRONG ? "wrong" : "unsupported", c->name,
                   text(c->note));
        return;
    }
    set_within(line, c->is_companion ? "companion_us" : "us", c->name, number(c->seconds * 1e6));
    set_within(line, "algorithm", c->name, text(c->note));
    if (is_peer)
        set_within(line, c->is_companion ? "companion_ratio" : "ratio", c->name, number(c->ratio));
}

static void add(const arena *a, const case_result *r) {
    const contender_result *ops = &r->contenders[0];
    json_t *line =
        json_pack("{s:s, s:o, s:I, s:s, s:b, s:{}, s:s, s:i}", "case", r->listed->line, "name",
                  text(r->listed->name), "count", (json_int_t)r->listed->count, "solver",
                  r->choice.solver, "verified", ops->outcome == OUTCOME_TIMED, "us", "isa",
                  ops_context_isa(a->context), "threads", ops_context_threads(a->context));
    for (int i = 0; i < r->contender_count; i++)
        add_contender(line, &r->contenders[i], i > 0);
    if (ops->outcome == OUTCOME_TIMED)
        json_object_update_new(
            line, json_pack("{s:o, s:I, s:o, s:o, s:s, s:o, s:o, s:o}", "error", number(ops->error),
                            "workspace_bytes", (json_int_t)r->choice.workspace_bytes, "flops",
                            number(r->flops), "bytes", number(r->bytes), "bound",
                            r->memory_bound ? "memory" : "compute", "share_of_limit",
                            number(r->share_of_limit), "peak_gflops", number(r->peak_flops / 1e9),
                            "copy_gbps", number(r->copy_bandwidth / 1e9)));
    json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(line);
}

const reporter jsonl_reporter = {.add = add};
