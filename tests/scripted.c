#include "tests/scripted.h"

#include "core/cpu.h"

#include <stdio.h>

struct script script;
static double clock_seconds;

static size_t panel_bytes(const machine *m, const void *problem, const ops_tensor *w, int variant) {
    (void)m, (void)problem, (void)w, (void)variant;
    return CACHE_LINE;
}

static ops_status pack_panels(const launch *l, const ops_tensor *w, int variant, void *packed) {
    (void)l, (void)w, (void)variant, (void)packed;
    return OPS_OK;
}

static const weight_layout panels = {"panels", panel_bytes, pack_panels, 0};

static config configuration(int number) {
    return (config){.knob = {number}, .seconds = 1e-3 * (1 + 0.1 * number), .workers = 1};
}

static void propose_many(const request *r, offers *to) {
    (void)r;
    for (int number = 0; number < SCRIPTED_OFFERS - 1; number++) {
        config c = configuration(number);
        if (number == 0 || number != script.withdrawn)
            offer(to, &c);
    }
}

static void propose_other(const request *r, offers *to) {
    (void)r;
    config c = configuration(SCRIPTED_OFFERS - 1);
    c.format.layout = &panels;
    c.shared_bytes = 4096;
    offer(to, &c);
}

static ops_status run(const launch *l) {
    int64_t number = l->config->knob[0];
    script.runs[number]++;
    clock_seconds += script.seconds[number] > 0 ? script.seconds[number] : 1e-3;
    return OPS_OK;
}

static const solver_list *scripted_solvers(const op_def *op) {
    (void)op;
    static const solver many = {"scripted.many", NULL, propose_many, run};
    static const solver other = {"scripted.other", NULL, propose_other, run};
    static const solver *const solvers[] = {&many, &other, NULL};
    static const solver_list list = {.solvers = solvers};
    return &list;
}

static void name_model(const ops_context *unused, char *name, size_t size) {
    (void)unused;
    snprintf(name, size, "%s", script.model);
}

static bool capturing(ops_context *unused) {
    (void)unused;
    return script.capturing;
}

static ops_status time_work(ops_context *unused, ops_status (*work)(void *state), void *state,
                            bool replay, double *seconds) {
    (void)unused, (void)replay;
    script.timings++;
    clock_seconds = 0;
    ops_status status = work(state);
    *seconds = clock_seconds;
    return status;
}

static void begin_range(const char *label) {
    script.open_ranges++;
    snprintf(script.label, sizeof script.label, "%s", label);
}

static void end_range(void) {
    script.open_ranges--;
}

ops_context_options start_script(ops_tune_mode tune) {
    static ops_tuning_cache *cache;
    script = (struct script){.model = "first"};
    ops_tuning_cache_destroy(cache);
    MUST(succeeded(NULL, ops_tuning_cache_create(&cache)));
    ops_context_options options = ops_context_defaults();
    options.threads = 1;
    options.tune = tune;
    options.tune_seconds = 100;
    options.tuning_cache = cache;
    return options;
}

void open_scripted(const ops_context_options *options) {
    static const instruments scripted = {name_model, capturing, time_work, begin_range, end_range};
    static device copy;
    copy = cpu_device;
    copy.solvers = scripted_solvers;
    copy.instruments = &scripted;
    ops_context_destroy(context);
    MUST(succeeded(NULL, ops_context_create(options, &context)));
    context->device = &copy;
}

const char *choice_for(const char *line) {
    static ops_choice choice;
    choice = ops_choice_defaults();
    ops_case *parsed = parse_case("%s", line);
    MUST(succeeded(context, ops_query(context, ops_case_args(parsed), &choice)));
    ops_case_destroy(parsed);
    return choice.configuration;
}
