/* How the speed of int8 GEMM depends on the weights, against f32 in the same rounds. */
#include "core/cpu.h"
#include "harness/workload.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 15, CALLS = 3 };
enum { F32, SEVEN_BITS, NORMAL, UNIFORM, CONTENDERS };
static const char *const names[CONTENDERS] = {"f32", "7 bits", "normal", "uniform"};

static double unit_random(uint64_t *seed) {
    return (double)((next_random(seed) >> 11) + 1) * 0x1p-53;
}

static double normal_random(uint64_t *seed) {
    double radius = sqrt(-2 * log(unit_random(seed)));
    return radius * cos(2 * M_PI * unit_random(seed));
}

/* Each column is scaled so that its largest magnitude is 127, as a quantizer would. */
static void draw_normal_weights(const ops_tensor *b) {
    uint64_t seed = 1;
    for (int64_t j = 0; j < b->shape[1]; j++) {
        uint64_t again = seed;
        double largest = 0;
        for (int64_t p = 0; p < b->shape[0]; p++)
            largest = fmax(largest, fabs(normal_random(&seed)));
        for (int64_t p = 0; p < b->shape[0]; p++)
            ops_element_set(OPS_S8, b->data, p * b->shape[1] + j,
                            normal_random(&again) * INT8_MAX / largest);
    }
}

static bool prepare(workload *w, ops_context *context, const char *sizes, int contender) {
    char line[OPS_LINE_SIZE];
    snprintf(line, sizeof line, "gemm %s packed=1 bias=1%s", sizes,
             contender == F32 ? "" : " dtype=u8 a_scale=1 a_zero_point=1 scale=1");
    ops_case *model;
    if (!succeeded(NULL, ops_case_parse(line, &model)))
        return false;
    bool made = workload_create(w, context, model, PLACE_ON_DEVICE) &&
                workload_fill(w, contender == SEVEN_BITS ? DATA_MODEST : DATA_RANDOM, 1);
    ops_case_destroy(model);
    if (made && contender == NORMAL)
        draw_normal_weights(ops_case_operand(w->before.call, 1)->tensor);
    return made && workload_load(w) && workload_pack(w) && succeeded(context, workload_run(w));
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool race(ops_context *context, const char *sizes) {
    workload w[CONTENDERS];
    double ratios[CONTENDERS][ROUNDS], seconds[CONTENDERS];
    for (int c = 0; c < CONTENDERS; c++)
        if (!prepare(&w[c], context, sizes, c))
            return false;
    for (int round = 0; round < ROUNDS; round++)
        for (int c = 0; c < CONTENDERS; c++) {
            workload_run(&w[c]);
            double start = seconds_now();
            for (int i = 0; i < CALLS; i++)
                workload_run(&w[c]);
            seconds[c] = seconds_now() - start;
            ratios[c][round] = seconds[F32] / seconds[c];
        }
    printf("%-22s", sizes);
    for (int c = 0; c < CONTENDERS; c++) {
        qsort(ratios[c], ROUNDS, sizeof(double), ascending);
        printf("  %s %.2fx", names[c], ratios[c][ROUNDS / 2]);
        workload_destroy(&w[c]);
    }
    return puts("") >= 0;
}

int main(void) {
    static const char *const sizes[] = {"m=128 n=2304 k=768", "m=128 n=768 k=3072",
                                        "m=197 n=768 k=768", "m=384 n=1024 k=1024",
                                        "m=784 n=512 k=128"};
    ops_context *context = NULL;
    bool fine = succeeded(NULL, ops_context_create(NULL, &context));
    for (int i = 0; fine && i < COUNT_OF(sizes); i++)
        fine = race(context, sizes[i]);
    if (!fine)
        fprintf(stderr, "%s\n", failure());
    ops_context_destroy(context);
    return fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
