/* Contexts that plan for a GPU without having one. They answer ops_query(), and run nothing. */
#ifndef OPS_TESTS_PLANNER_H
#define OPS_TESTS_PLANNER_H

#include "core/context.h"
#include "tests/support.h"

#ifdef OPS_CUDA
static const machine h100 = {.device = OPS_DEVICE_CUDA,
                             .isa_name = "sm_90",
                             .threads = 1,
                             .l2_bytes = 50 << 20,
                             .capability = 90,
                             .processors = 132,
                             .shared_bytes = 227 << 10,
                             .clock = 1.98e9,
                             .memory_speed = 3.35e12};
static const machine a100 = {.device = OPS_DEVICE_CUDA,
                             .isa_name = "sm_80",
                             .threads = 1,
                             .l2_bytes = 40 << 20,
                             .capability = 80,
                             .processors = 108,
                             .shared_bytes = 163 << 10,
                             .clock = 1.41e9,
                             .memory_speed = 2.04e12};

static inline ops_context *open_planner(const machine *gpu, size_t workspace_limit) {
    static device planner;
    planner = (device){.name = cuda_device.name, .solvers = cuda_device.solvers};
    ops_context_options options = ops_context_defaults();
    options.workspace_limit = workspace_limit;
    ops_context *on;
    MUST(succeeded(NULL, ops_context_create(&options, &on)));
    on->device = &planner, on->machine = *gpu;
    return on;
}
#endif

#endif
