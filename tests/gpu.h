/* Tests that mean something only on a GPU. */
#ifndef OPS_TESTS_GPU_H
#define OPS_TESTS_GPU_H

#include "tests/solvers.h"

/* Like TEST, but skipped on other devices. */
#define GPU_TEST(name)                                                                             \
    static void name##_on_a_gpu(void);                                                             \
    TEST(name) {                                                                                   \
        if (!testing_cuda())                                                                       \
            skip();                                                                                \
        name##_on_a_gpu();                                                                         \
    }                                                                                              \
    static void name##_on_a_gpu(void)

#endif
