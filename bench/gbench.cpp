#include "bench/gbench.h"

#include <benchmark/benchmark.h>

struct gbench_state {
    benchmark::State &state;
};

namespace {

class SilentReporter : public benchmark::BenchmarkReporter {
    bool ReportContext(const Context &) override {
        return true;
    }
    void ReportRuns(const std::vector<Run> &) override {}
};

} // namespace

void gbench_initialize(int *argc, char **argv, void (*help)(void)) {
    benchmark::Initialize(argc, argv, help);
}

void gbench_register(const char *name, gbench_body body, void *argument, int iterations) {
    auto run = [body, argument](benchmark::State &state) {
        gbench_state wrapped{state};
        body(&wrapped, argument);
    };
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library's registry owns it
    auto *registered = benchmark::RegisterBenchmark(name, run);
    registered->UseManualTime()->Iterations(iterations)->Unit(benchmark::kMicrosecond);
}

int gbench_run(bool display) {
    SilentReporter silent;
    size_t count = benchmark::RunSpecifiedBenchmarks(display ? nullptr : &silent);
    benchmark::Shutdown();
    return static_cast<int>(count);
}

bool gbench_next(gbench_state *state) {
    return state->state.KeepRunning();
}

void gbench_set_time(gbench_state *state, double seconds) {
    state->state.SetIterationTime(seconds);
}

void gbench_set_counter(gbench_state *state, const char *name, double value) {
    state->state.counters[name] = value;
}

void gbench_set_label(gbench_state *state, const char *label) {
    state->state.SetLabel(label);
}

void gbench_fail(gbench_state *state, const char *message) {
    state->state.SkipWithError(message);
}
