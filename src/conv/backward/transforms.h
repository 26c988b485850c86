/* The two of Winograd's transforms that only the weight gradient has. The forward form
 *
 *     y = A [ (G w) * (B x) ]        becomes        dw = G' [ the sum over tiles of (A' dy) * (B x)
 * ]
 */
#ifndef OPS_CONV_BACKWARD_TRANSFORMS_H
#define OPS_CONV_BACKWARD_TRANSFORMS_H

#include "conv/winograd.h"

typedef struct gradient_transforms {
    /* A' of one tile, whose pixels are listed row by row. The points hold whole vectors. */
    void (*outputs[TILINGS])(const float *const *pixels, point_list to, int64_t channels);
    /* G' in place, over whole vectors: the sums of the weight points become those of the taps. */
    void (*taps[TILINGS])(point_list sums, int64_t count);
} gradient_transforms;
SIMD_DECLARE(gradient_transforms, gradient_transforms);

#endif
