#include "tests/values.h"

TEST(every_length_is_right) {
    static const int lengths[] = {1,  2,  3,  4,  7,   8,   9,    16,   17,   31,
                                  32, 33, 64, 65, 128, 255, 1000, 2049, 8192, 20011};
    EACH_DTYPE (dtype)
        for (int i = 0; i < 2 * LENGTH(lengths); i++)
            check_case("softmax shape=%dx%d log=%d math=%s x.inplace=%d dtype=%s",
                       lengths[i / 2] > 300 ? 2 : 37, lengths[i / 2], i % 2,
                       RANDOM_WORD("default", "strict"), random_between(0, 1), dtype);
}

TEST(any_axis_and_strides_work) {
    static const char *const strides[] = {"layout=nchw",
                                          "layout=nhwc",
                                          "layout=nhwc x.strides=1995x105x21x1",
                                          "x.strides=0x1x19x-95",
                                          "y.strides=4200x220x-44x2",
                                          "y.offset=1",
                                          "layout=nhwc x.inplace=1"};
    EACH_DTYPE (dtype) {
        for (int axis = -1; axis < 3; axis++)
            for (int i = 0; i < LENGTH(strides); i++)
                check_case("softmax shape=2x19x5x21 axis=%d log=%d %s dtype=%s", axis,
                           random_between(0, 1), strides[i], dtype);
        check_case("softmax shape=600x150 axis=0 dtype=%s", dtype);
        check_case("softmax shape=0x5 dtype=%s", dtype);
        check_case("softmax shape=5x0 dtype=%s", dtype);
    }
}

TEST(the_true_maximum_is_subtracted) {
    for (int i = 0; i < REPEAT_COUNTS; i++) {
        int count = repeat_counts[i];
        check_values(PATTERNS({"x", VALUES(-200, -201)}),
                     PATTERNS({"y", VALUES(0.7310586 / count, 0.2689414 / count)}), 1e-6,
                     "softmax shape=3x%d", 2 * count);
        check_values(PATTERNS({"x", VALUES(-200, -201), count}),
                     PATTERNS({"y", VALUES(-0.3132617, -1.3132617), count}), 1e-6,
                     "softmax shape=2x%d axis=0 log=1", count);
    }
}

TEST(runs_of_minus_infinity_have_no_weight) {
    static const int runs[] = {1, 17, 33, 65, 5000};
    for (int i = 0; i < LENGTH(runs); i++) {
        const pattern *x = PATTERNS({"x", VALUES(-INFINITY, -INFINITY, -200, -INFINITY), runs[i]});
        check_values(x, PATTERNS({"y", VALUES(0, 0, 1.0 / runs[i], 0), runs[i]}), 1e-6,
                     "softmax shape=2x%d", 4 * runs[i]);
        check_values(
            x, PATTERNS({"y", VALUES(-INFINITY, -INFINITY, -log(runs[i]), -INFINITY), runs[i]}),
            1e-6, "softmax shape=2x%d log=1", 4 * runs[i]);
    }
}

TEST(a_row_without_a_finite_maximum_is_nan) {
    check_values(PATTERNS({"x", VALUES(-INFINITY)}), PATTERNS({"y", VALUES(NAN)}), 0,
                 "softmax shape=3x65");
    check_special_values(101, "softmax shape=60x65");
    check_special_values(101, "softmax shape=65x60 axis=0 log=1");
}

TEST(bad_arguments_are_named) {
    assert_refused("softmax shape=4x5 axis=2", "axis (2) must be one of the 2 axes of x (4x5)");
    assert_refused("softmax shape=()", "axis (-1) must be one of the 0 axes");
    assert_refused("softmax shape=4x5 axis=4294967296", "axis (4294967296) must fit 32 bits");
    assert_refused("softmax shape=4x5 y.shape=4x6", "y's shape (4x6) must be 4x5");
}
