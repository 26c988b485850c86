/* The CPU device. */
#include "core/cpu.h"

#include "core/parallel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

/* Cache sizes are held to this range; a system that does not tell gets its lower end. */
enum { SMALLEST_L2 = 256 << 10, LARGEST_L2 = 2 << 20 };

static ops_status choose_isa(const char *cap, machine *m) {
#define ISA_ROW(name, base, lanes, registers, unused) {#name, lanes, registers},
#define ISA_WORD(name, ...) " " #name
    const struct {
        const char *name;
        int lanes, registers;
    } sets[] = {EACH_ISA(ISA_ROW, 0)};

    int best = ISA_COUNT - 1;
    while (cap && *cap && strcasecmp(cap, sets[best].name) != 0)
        if (--best < 0)
            return INVALID("isa or OPS_ISA (%s) must be one of:" EACH_ISA(ISA_WORD, 0), cap);
    while (best > 0 && !has_isa((isa)best))
        best--;
    m->isa = (isa)best;
    m->lanes = sets[best].lanes;
    m->registers = sets[best].registers;
    snprintf(m->isa_name, sizeof m->isa_name, "%s", sets[best].name);
    return OPS_OK;
}

ops_status cpu_open(ops_context *context) {
    ops_context_options *options = &context->options;
    machine *m = &context->machine;
    options->device_allocator = options->allocator;
    m->threads = options->threads ? options->threads : default_thread_count();
    m->l2_bytes = clamp64(sysconf(_SC_LEVEL2_CACHE_SIZE), SMALLEST_L2, LARGEST_L2);
    return choose_isa(options->isa ? options->isa : getenv("OPS_ISA"), m);
}

ops_status cpu_reserve(ops_context *context, size_t bytes, void **workspace) {
    buffer *own = &context->own_workspace;
    if (own->bytes < bytes) {
        release(&context->options.device_allocator, own->memory);
        *own = (buffer){0};
        TRY(allocate(&context->options.device_allocator, bytes, &own->memory));
        own->bytes = bytes;
    }
    *workspace = own->memory;
    return OPS_OK;
}

/* Runs tasks that belong to no solver on all of a context's threads. */
static void run_on_all_threads(ops_context *context, int64_t tasks, task_fn task, void *state) {
    config all = {.workers = context->machine.threads};
    parallel_run(&(launch){.context = context, .config = &all}, tasks, task, state);
}

typedef struct copy_job {
    char *to;
    const char *from;
    int64_t bytes, parts;
} copy_job;

static void copy_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const copy_job *job = state;
    range part = split_evenly(job->bytes, CACHE_LINE, job->parts, task);
    memcpy(job->to + part.first, job->from + part.first, (size_t)part.count);
}

ops_status cpu_copy(ops_context *context, void *to, const void *from, size_t bytes) {
    int64_t parts = clamp64((int64_t)bytes / SMALLEST_L2, 1, context->machine.threads);
    run_on_all_threads(context, parts, copy_part, &(copy_job){to, from, (int64_t)bytes, parts});
    return OPS_OK;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

enum { PEAK_STEPS = 4096, PEAK_TASKS_PER_THREAD = 128 };

static void peak_task(const void *state, int64_t task, void *slot) {
    (void)task, (void)slot;
    volatile float sum = ((const peak_kernels *)state)->multiply_adds(PEAK_STEPS, 0.5F);
    (void)sum;
}

static void int8_peak_task(const void *state, int64_t task, void *slot) {
    (void)task, (void)slot;
    volatile uint32_t sum = ((const int8_peak *)state)->dot_products(PEAK_STEPS, 0x01020304);
    (void)sum;
}

ops_status cpu_measure_peak(ops_context *context, ops_dtype dtype, bool tf32, double *flops) {
    (void)tf32;
    if (dtype != OPS_F32 && dtype != OPS_F16 && dtype != OPS_BF16 && !is_int8(dtype))
        return UNSUPPORTED("dtype (%s) must be f32, f16, bf16, s8 or u8", ops_dtype_name(dtype));
    const machine *m = &context->machine;
    int64_t tasks = (int64_t)PEAK_TASKS_PER_THREAD * m->threads;
    int terms = is_int8(dtype) ? SIMD_PICK(int8_peak, m)->terms : 1;
    double start = seconds_now();
    if (is_int8(dtype))
        run_on_all_threads(context, tasks, int8_peak_task, (void *)SIMD_PICK(int8_peak, m));
    else
        run_on_all_threads(context, tasks, peak_task, (void *)SIMD_PICK(peak_kernels, m));
    *flops =
        2.0 * PEAK_STEPS * PEAK_CHAINS * m->lanes * terms * (double)tasks / (seconds_now() - start);
    return OPS_OK;
}

static const solver_list *cpu_solvers(const op_def *op) {
    return op->cpu;
}

const device cpu_device = {
    .name = "cpu",
    .open = cpu_open,
    .solvers = cpu_solvers,
    .reserve = cpu_reserve,
    .copy = cpu_copy,
    .measure_peak = cpu_measure_peak,
};
