/* An object for each case. A number that JSON cannot hold is a string: "nan", "inf" or "-inf". */
#include "check/report.h"
#include "check/text.h"

#include <math.h>

static json_t *number(double value) {
    return isfinite(value) ? json_real(value)
                           : json_string(isnan(value) ? "nan"
                                         : value > 0  ? "inf"
                                                      : "-inf");
}

static json_t *text_or_null(const char *text) {
    return *text ? json_of_text(text) : json_null();
}

static json_t *measures(const ops_verdict *v) {
    if (!v->size)
        return json_null();
    return json_pack("{sI sI so so so so so so so so}", "checked", (json_int_t)v->checked, "failed",
                     (json_int_t)v->failed, "worst", number(v->worst_share), "rms", number(v->rms),
                     "bias", number(v->bias), "ulps", number(v->ulps), "nmse", number(v->nmse),
                     "diff1", number(v->diff1), "diff2", number(v->diff2), "diff3",
                     number(v->diff3));
}

static json_t *finding(const result *r) {
    return json_pack("{so so}", "message", text_or_null(r->message), "where",
                     text_or_null(r->where));
}

static void add(report *r, const entry *e) {
    const result *found = e->result;
    const ops_numerics *declared = &found->declared;
    json_t *row = json_pack("{so so so sI ss ss?}", "case", json_of_text(e->job->line), "name",
                            text_or_null(e->job->name), "backend", json_of_text(r->title), "seed",
                            (json_int_t)e->job->seed, "verdict", outcome_names[found->outcome],
                            "data", is_fault(found->outcome) ? set_names[found->set] : NULL);
    json_object_update_new(row, finding(found));
    json_object_set_new(row, "command", text_or_null(e->command));
    json_object_set_new(row, "shrunk", e->shrunk ? finding(e->shrunk) : json_null());
    json_object_set_new(row, "algorithm", text_or_null(found->algorithm));
    json_object_set_new(row, "declared",
                        json_pack("{si si si sb}", "input_bits", declared->input_bits,
                                  "accumulator_bits", declared->accumulator_bits, "function_bits",
                                  declared->function_bits, "winograd", declared->winograd));
    json_object_set_new(row, "appears", text_or_null(found->appears));
    json_object_set_new(row, "elements", json_integer(found->elements));
    json_object_set_new(row, "measures", measures(&found->measures));
    json_object_set_new(row, "seconds", json_real(found->seconds));
    json_dumpf(row, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(row);
}

const report_writer jsonl_writer = {.add = add};
