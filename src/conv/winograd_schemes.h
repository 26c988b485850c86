/* Winograd's minimal filtering along one axis, as data:
 *
 *     outputs = A [ (G taps) * (B inputs) ]
 *
 * Each scheme evaluates polynomials at a few points and at infinity. All entries of A and B are
 * exact in f32. The six-point schemes use 0, +-5/8 and +-3/2, which round about three times less
 * than the customary 0, +-1 and +-2. */
#ifndef OPS_CONV_WINOGRAD_SCHEMES_H
#define OPS_CONV_WINOGRAD_SCHEMES_H

enum { MAX_OUTPUTS = 4, MAX_SCHEME_TAPS = 5, MAX_POINTS = 9, MAX_WEIGHTS = 6 };

typedef struct scheme {
    int outputs, taps, stride;
    int points;  /* products; also the inputs that a tile reads */
    int weights; /* rows of G, which several points may share */
    int weight_of[MAX_POINTS];
    float b[MAX_POINTS][MAX_POINTS], a[MAX_OUTPUTS][MAX_POINTS], g[MAX_WEIGHTS][MAX_POINTS];
} scheme;

#define P (5.0 / 8)
#define Q (3.0 / 2)
#define SIX_POINT_B                                                                                \
    {                                                                                              \
        {P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1, 0}, {0, -P * Q * Q, -Q * Q, P, 1, 0},           \
            {0, P * Q * Q, -Q * Q, -P, 1, 0}, {0, -Q * P * P, -P * P, Q, 1, 0},                    \
            {0, Q * P * P, -P * P, -Q, 1, 0}, {0, P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1},       \
    }
/* The powers of the point x over the product of its distances to the others, of which y is one. */
#define G_ENTRY(power, x, y) (float)((power) / (2 * (x) * (x) * ((x) * (x) - (y) * (y))))
#define G_OF_3(x, y) G_ENTRY(1, x, y), G_ENTRY(x, x, y), G_ENTRY((x) * (x), x, y)
#define G_OF_5(x, y)                                                                               \
    G_OF_3(x, y), G_ENTRY((x) * (x) * (x), x, y), G_ENTRY((x) * (x) * (x) * (x), x, y)

/* clang-format off */
#define SIX_POINT_G(taps)                                                                          \
    {{(float)(1 / (P * P * Q * Q))}, {G_OF_##taps(P, Q)}, {G_OF_##taps(-P, Q)},                    \
     {G_OF_##taps(Q, P)}, {G_OF_##taps(-Q, P)}, {[(taps) - 1] = 1}}

static const scheme one_tap = {1, 1, 1, 1, 1, {0}, {{1}}, {{1}}, {{1}}};

static const scheme f2_3 = {2, 3, 1, 4, 4, {0, 1, 2, 3},
    .b = {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
    .a = {{1, 1, 1, 0}, {0, 1, -1, 1}},
    .g = {{-1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};

static const scheme f4_3 = {4, 3, 1, 6, 6, {0, 1, 2, 3, 4, 5},
    .b = SIX_POINT_B,
    .a = {{1, 1,         1,          1,         1,          0},
          {0, P,         -P,         Q,         -Q,         0},
          {0, P * P,     P * P,      Q * Q,     Q * Q,      0},
          {0, P * P * P, -P * P * P, Q * Q * Q, -Q * Q * Q, 1}},
    .g = SIX_POINT_G(3)};

static const scheme f2_5 = {2, 5, 1, 6, 6, {0, 1, 2, 3, 4, 5},
    .b = SIX_POINT_B,
    .a = {{1, 1, 1, 1, 1, 0}, {0, P, -P, Q, -Q, 1}},
    .g = SIX_POINT_G(5)};

/* With a stride of 2, the outer taps meet only even inputs, as a filter of two taps, and the middle
 * tap meets the odd inputs as they are. */
static const scheme f2_3_strided = {2, 3, 2, 5, 4, {0, 1, 2, 3, 3},
    .b = {{1, 0, -1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, -1, 0, 1}, {0, 1}, {0, 0, 0, 1}},
    .a = {{1, 1, 0, 1, 0}, {0, 1, 1, 0, 1}},
    .g = {{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}}};

static const scheme f4_3_strided = {4, 3, 2, 9, 6, {0, 1, 2, 3, 4, 5, 5, 5, 5},
    .b = {{0.5, 0, -1,   0, -0.5, 0, 1,    0, 0},
          {0,   0, -0.5, 0, 0.5,  0, 1,    0, 0},
          {0,   0, 0.5,  0, -1.5, 0, 1,    0, 0},
          {0,   0, -1,   0, 0,    0, 1,    0, 0},
          {0,   0, 0.5,  0, -1,   0, -0.5, 0, 1},
          {[1] = 1}, {[3] = 1}, {[5] = 1}, {[7] = 1}},
    .a = {{1, 1, 1,  1,     0, 1, 0, 0, 0},
          {0, 1, -1, 0.5,   0, 0, 1, 0, 0},
          {0, 1, 1,  0.25,  0, 0, 0, 1, 0},
          {0, 1, -1, 0.125, 1, 0, 0, 0, 1}},
    .g = {{2, 0, 0}, {1, 0, 1}, {-1.0F / 3, 0, 1.0F / 3}, {-8.0F / 3, 0, -4.0F / 3},
          {0, 0, 1}, {0, 1, 0}}};

/* The tilings: X(name, the scheme along the height, the one along the width). */
#define EACH_TILING(X)                                                                             \
    X(f2x2, f2_3, f2_3)                                                                            \
    X(f4x4, f4_3, f4_3)                                                                            \
    X(f1x4, one_tap, f4_3)                                                                         \
    X(f2x2_5, f2_5, f2_5)                                                                          \
    X(f2x2_strided, f2_3_strided, f2_3_strided)                                                    \
    X(f4x4_strided, f4_3_strided, f4_3_strided)
/* clang-format on */

#undef P
#undef Q

#define TILING_ENUMERATOR(name, ...) TILING_##name,
enum { EACH_TILING(TILING_ENUMERATOR) TILINGS };

typedef struct tiling {
    const scheme *height, *width;
} tiling;

#define TILING_ROW(name, height, width) {&(height), &(width)},
static const tiling tilings[TILINGS] = {EACH_TILING(TILING_ROW)};

#endif
