/* Offsets beyond 32 bits, and batches beyond a CUDA grid, for every operator. */
#include "tests/examples.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TWO_TO(exponent) ((int64_t)1 << (exponent))

/* An axis spans up to 2^32 elements of an arena, in which only the pages in use get memory. */
#define ARENA_BYTES (TWO_TO(34) + TWO_TO(20))
enum { FAR_BATCH = 5, LONGEST_FAR_AXIS = 64, WHOLE_VECTORS = 64 };

static char *arena;

typedef struct far_axis {
    workload *w;
    int operand, axis;
} far_axis;

/* Copies the tensor's slices along the axis to or from places that are `stride` apart. */
static bool move_slices(const far_axis *f, int64_t stride, bool outward) {
    const block *near = &f->w->live.blocks[f->operand];
    ops_tensor t = *ops_case_operand(f->w->live.call, f->operand)->tensor, far = t, slice = t;
    far.data = arena, slice.shape[f->axis] = 1;
    size_t span = ops_tensor_bytes(&slice, NULL), size = ops_dtype_size(t.dtype);
    char *whole = must_allocate(near->bytes, 1), *one = must_allocate(span, 1);
    bool fine = true;
    for (int64_t i = 0; fine && i < t.shape[f->axis]; i++) {
        char *here = element_address(&t, i * t.strides[f->axis]);
        char *there = element_address(&far, i * stride);
        fine = succeeded(context, outward ? ops_memcpy(context, there, here, span)
                                          : ops_memcpy(context, one, there, span)) &&
               (outward || succeeded(context, ops_synchronize(context)));
        /* Slices may interleave, so they come back as runs of adjacent elements. */
        size_t run = (size_t)t.strides[f->axis] * size, pitch = run * (size_t)t.shape[f->axis];
        for (size_t at = 0; !outward && at < span; at += pitch)
            memcpy(whole + (here - near->start) + at, one + at, run);
    }
    fine = fine &&
           (outward || succeeded(context, ops_memcpy(context, near->start, whole, near->bytes))) &&
           succeeded(context, ops_synchronize(context));
    free(whole);
    free(one);
    return fine;
}

static bool runs_far_apart(void *state) {
    const far_axis *f = state;
    workload *w = f->w;
    const ops_operand *operand = ops_case_operand(w->live.call, f->operand);
    const ops_tensor far = *operand->tensor;
    ops_tensor near = *ops_case_operand(w->before.call, f->operand)->tensor;
    near.data = w->live.blocks[f->operand].start;
    ops_numerics numerics;
    *operand->tensor = near;
    bool fine = workload_reset(w) && move_slices(f, far.strides[f->axis], true);
    *operand->tensor = far;
    fine = fine && run_afresh(w, &numerics);
    *operand->tensor = near;
    fine = fine &&
           (operand->role == OPS_ROLE_INPUT || move_slices(f, far.strides[f->axis], false)) &&
           sample_is_right(w, numerics);
    *operand->tensor = far;
    return fine;
}

static bool takes_a_far_axis(far_axis f) {
    const ops_operand *operand = ops_case_operand(f.w->live.call, f.operand);
    ops_tensor *t = operand->tensor, near = *t;
    int64_t reach = ops_dtype_size(t->dtype) > sizeof(float) ? TWO_TO(31) : TWO_TO(32);
    int64_t stride = reach / (t->shape[f.axis] - 1) / WHOLE_VECTORS * WHOLE_VECTORS;
    stride = stride < TWO_TO(30) ? stride : TWO_TO(30);
    t->data = arena, t->strides[f.axis] = stride;
    bool fine = with_each_solver(f.w->live.call, runs_far_apart, &f);
    *t = near;
    return fine || FAILED("with a stride of %lld on axis %d of %s: %s", (long long)stride, f.axis,
                          operand->name, failure());
}

/* Packing would copy the whole span of a plain weight, and halves of bytes must stay adjacent. */
static bool may_be_far(const workload *w, const ops_operand *operand, int axis) {
    const ops_tensor *t = operand->tensor;
    return t->shape[axis] > 1 && t->shape[axis] <= LONGEST_FAR_AXIS &&
           (ops_dtype_bits(t->dtype) > 4 ||
            (operand->role == OPS_ROLE_INPUT && t->strides[axis] > 1)) &&
           !(ops_case_wants_packing(w->live.call) && operand != ops_case_operand(w->live.call, 0) &&
             operand->role == OPS_ROLE_INPUT);
}

static bool takes_far_axes(const example *e) {
    if (strstr(e->format, "inplace"))
        return true;
    workload w;
    make_example(&w, e, FAR_BATCH);
    bool fine = true;
    EACH_OPERAND (i, operand, w.live.call)
        for (int axis = 0; fine && axis < operand->tensor->rank; axis++)
            if (may_be_far(&w, operand, axis) && is_in_sample())
                fine = takes_a_far_axis((far_axis){&w, i, axis});
    workload_destroy(&w);
    return fine;
}

TEST(any_axis_may_have_a_stride_of_two_to_the_thirtieth) {
    if (testing_cuda()) {
        if (ops_malloc(context, ARENA_BYTES, (void **)&arena) == OPS_OUT_OF_MEMORY)
            skip();
    } else {
        arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        assert_true(arena != MAP_FAILED);
        madvise(arena, ARENA_BYTES, MADV_NOHUGEPAGE);
    }
    check_examples(takes_far_axes);
    if (testing_cuda())
        ops_free(context, arena);
    else
        munmap(arena, ARENA_BYTES);
}

/* A large batch is a small one, repeated. Each repeat must give the small one's results. */
enum { PERIOD = 7, REPEATS_JUDGED = 5 };

typedef struct repeated {
    workload small;
    instance large;
    int64_t repeats;
    bool has_batch_statistics;
    unsigned batched; /* a bit for each operand */
    int summed; /* dy, if some output adds up the batch: then it is 0 but in the last repeat */
} repeated;

static bool copy(void *to, const void *from, size_t bytes) {
    return succeeded(context, ops_memcpy(context, to, from, bytes));
}

static bool fill_large(const repeated *r, int operand) {
    const block *from = &r->small.before.blocks[operand], *to = &r->large.blocks[operand];
    char *zeros = must_allocate(from->bytes, 1);
    bool fine = copy(to->start, operand == r->summed ? zeros : from->start, from->bytes);
    for (size_t done = from->bytes; fine && done < to->bytes; done *= 2)
        fine = copy(to->start + done, to->start, to->bytes - done < done ? to->bytes - done : done);
    fine = fine && copy(to->start + to->bytes - from->bytes, from->start, from->bytes) &&
           succeeded(context, ops_synchronize(context));
    free(zeros);
    return fine;
}

static bool repeat_is_right(repeated *r, int64_t repeat, ops_numerics numerics) {
    EACH_OPERAND (i, operand, r->large.call) {
        const block *to = &r->small.live.blocks[i];
        size_t start = r->batched >> i & 1 ? (size_t)repeat * to->bytes : 0;
        if (operand->role != OPS_ROLE_INPUT &&
            !copy(to->start, r->large.blocks[i].start + start, to->bytes))
            return false;
    }
    return sample_is_right(&r->small, numerics) ||
           FAILED("from item %lld on: %s", (long long)repeat * PERIOD, failure());
}

static bool runs_repeated(void *state) {
    repeated *r = state;
    bool fine = true;
    EACH_OPERAND (i, operand, r->large.call)
        fine = fine && (operand->same_as >= 0 || fill_large(r, i));
    const void *args = ops_case_args(r->large.call);
    ops_choice choice = ops_choice_defaults();
    ops_packed *packed = NULL;
    fine = fine && (!ops_case_wants_packing(r->large.call) ||
                    succeeded(context, ops_pack(context, args, &packed)));
    ops_case_set_packed(r->large.call, packed);
    fine = fine && succeeded(context, ops_run(context, args)) &&
           succeeded(context, ops_query(context, args, &choice));
    /* The judge sees the small batch, and a sum's bound grows as the root of its length. */
    if (r->has_batch_statistics)
        choice.numerics.accumulator_bits = FLT_MANT_DIG - (int)log2((double)r->repeats) / 2;
    for (int i = r->summed < 0 ? 0 : REPEATS_JUDGED - 1; fine && i < REPEATS_JUDGED; i++)
        fine = repeat_is_right(r, (r->repeats - 1) * i / (REPEATS_JUDGED - 1), choice.numerics);
    ops_case_set_packed(r->large.call, NULL);
    ops_packed_destroy(packed);
    return fine;
}

static bool takes_a_batch(const example *e, int64_t least, bool each_solver) {
    repeated r = {.repeats = least / PERIOD + 2, .summed = -1};
    r.has_batch_statistics = strstr(e->format, "mode=train");
    make_example(&r.small, e, PERIOD);
    int dy = -1;
    EACH_OPERAND (i, operand, r.small.live.call) {
        r.batched |= (unsigned)is_batched(e, i) << i;
        dy = strcmp(operand->name, "dy") ? dy : i;
        r.summed = operand->role != OPS_ROLE_INPUT && !is_batched(e, i) ? dy : r.summed;
    }
    ops_case *model = example_case(e, r.repeats * PERIOD);
    bool fine = instance_create(&r.large, model, context, PLACE_ON_DEVICE) &&
                (each_solver ? with_each_solver(model, runs_repeated, &r) : runs_repeated(&r));
    ops_case_destroy(model);
    instance_destroy(&r.large);
    workload_destroy(&r.small);
    return fine;
}

static bool takes_more_items_than_a_grid(const example *e) {
    return takes_a_batch(e, TWO_TO(16), true);
}

TEST(a_batch_may_have_over_65536_items) {
    if (!is_full_test())
        skip();
    check_examples(takes_more_items_than_a_grid);
}

static double gigabytes_allowed(void) {
    const char *text = getenv("OPS_TEST_GIGABYTES");
    return text ? strtod(text, NULL) : 0;
}

static int huge_calls;

static bool takes_two_to_the_thirty_first_elements(const example *e) {
    ops_case *item = example_case(e, 1);
    int64_t most = 1;
    EACH_OPERAND (i, operand, item)
        if (is_batched(e, i) && ops_tensor_elements(operand->tensor) > most)
            most = ops_tensor_elements(operand->tensor);
    ops_case *whole = example_case(e, TWO_TO(31) / most);
    double gigabytes = instance_bytes(whole) / 1e9;
    ops_case_destroy(item);
    ops_case_destroy(whole);
    if (gigabytes > gigabytes_allowed())
        return true;
    print_message("%.1f GB: %s%s\n", gigabytes, e->format, e->type);
    huge_calls++;
    return takes_a_batch(e, TWO_TO(31) / most, false);
}

/* It runs the examples whose tensors then fit OPS_TEST_GIGABYTES. */
TEST(a_dense_tensor_may_have_over_two_to_the_thirty_first_elements) {
    if (gigabytes_allowed() == 0)
        skip();
    check_examples(takes_two_to_the_thirty_first_elements);
    assert_true(huge_calls > 0);
}
