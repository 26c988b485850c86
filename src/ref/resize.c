/* Resize and preprocess. A piece is one element of y. */
#include "tensor/resize.h"
#include "ref/reference.h"

/* Where element i of y lies along an axis of x. Each form divides once, so that ties are exact. */
static double source_place(const ops_resize_args *args, int axis, double i) {
    double in = (double)args->x->shape[axis], out = (double)args->y->shape[axis];
    double given = args->scale[axis - 2], over = given ? given : out, under = given ? 1 : in;
    double half_pixel = (i + 0.5) * under - 0.5 * over, last = in * over / under - 1;
    switch (args->coordinates) {
    case OPS_COORDINATES_DEFAULT:
        return (args->mode == OPS_RESIZE_LINEAR ? half_pixel : i * under) / over;
    case OPS_COORDINATES_HALF_PIXEL: return half_pixel / over;
    case OPS_COORDINATES_ASYMMETRIC: return i * under / over;
    case OPS_COORDINATES_ALIGN_CORNERS: return last > 0 ? i * (in - 1) / last : 0;
    case OPS_COORDINATES_PYTORCH_HALF_PIXEL: return out > 1 ? half_pixel / over : 0;
    default: return (half_pixel + (in * over - out * under) / 2) / over;
    }
}

static double made_whole(ops_rounding rounding, double place) {
    switch (rounding) {
    case OPS_ROUNDING_FLOOR: return floor(place);
    case OPS_ROUNDING_CEIL: return ceil(place);
    case OPS_ROUNDING_HALF_DOWN: return ceil(place - 0.5);
    default: return floor(place + 0.5);
    }
}

/* The bound lets a linear implementation find its places in f32. */
static bounded resized(const ops_resize_args *args, const int64_t *index) {
    const ops_tensor *x = args->x;
    double place[OPS_MAX_RANK] = {0}, drift = 0;
    for (int axis = 2; axis < x->rank; axis++) {
        double exact = source_place(args, axis, (double)index[axis]);
        exact = args->mode == OPS_RESIZE_LINEAR ? exact : made_whole(args->rounding, exact);
        place[axis] = fmin(fmax(exact, 0), (double)x->shape[axis] - 1);
        drift += 4 * F32_ROUNDOFF * (place[axis] + 2);
    }
    double sum = 0, largest = 0;
    for (int corner = 0; corner < 1 << (x->rank - 2); corner++) {
        int64_t source[OPS_MAX_RANK] = {index[0], index[1]};
        double weight = 1;
        for (int axis = 2; axis < x->rank; axis++) {
            source[axis] = (int64_t)place[axis] + (corner >> (axis - 2) & 1);
            weight *= 1 - fabs((double)source[axis] - place[axis]);
        }
        double value = weight > 0 ? ref_load(x, offset_of(x, source)) : 0;
        sum += weight * value;
        largest = isfinite(value) ? fmax(largest, fabs(value)) : largest;
    }
    return (bounded){sum, args->mode == OPS_RESIZE_LINEAR ? 2 * largest * drift : 0};
}

static int64_t resize_pieces(const void *args) {
    return ops_tensor_elements(((const ops_resize_args *)args)->y);
}

static void resize(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_resize_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    bounded result = resized(args, index);
    if (!is_float(args->y->dtype) && result.bound > 0) { /* near a tie, either neighbour is right */
        const dtype_facts *type = &dtypes[args->y->dtype];
        result =
            (bounded){fmin(fmax(result.value, type->lowest), type->highest), result.bound + 0.5};
    }
    sink->emit(sink, RESIZE_Y, index, result);
}

const reference resize_reference = {resize_pieces, resize};

static int64_t preprocess_pieces(const void *args) {
    return ops_tensor_elements(((const ops_preprocess_args *)args)->y);
}

static void preprocess(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_preprocess_args *args = untyped;
    ops_resize_args same = {.x = args->x,
                            .y = args->y,
                            .mode = args->mode,
                            .coordinates = args->coordinates,
                            .rounding = args->rounding};
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    bounded pixel = resized(&same, index);
    double level = pixel.value / UINT8_MAX, mean = args->mean[index[1]];
    double deviation = args->deviation[index[1]];
    double bound = pixel.bound / UINT8_MAX + 4 * F32_ROUNDOFF * (level + fabs(mean));
    sink->emit(sink, RESIZE_Y, index,
               (bounded){(level - mean) / deviation, bound / fabs(deviation)});
}

const reference preprocess_reference = {preprocess_pieces, preprocess};
