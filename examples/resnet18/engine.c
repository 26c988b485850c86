#include "engine.h"

#include <assert.h>
#include <err.h>
#include <stdlib.h>

void check(const ops_context *context, ops_status status) {
    if (status != OPS_OK)
        errx(EXIT_FAILURE, "%s", ops_last_error(context));
}

const ops_tensor *add_tensor(engine *e, ops_tensor like) {
    assert(e->tensor_count < MAX_TENSORS);
    ops_tensor *added = &e->tensors[e->tensor_count++];
    size_t bytes = ops_tensor_bytes(&like, NULL);
    *added = like;
    check(e->context, ops_malloc(e->context, bytes, &added->data));
    if (like.data) {
        check(e->context, ops_memcpy(e->context, added->data, like.data, bytes));
        check(e->context, ops_synchronize(e->context));
    }
    return added;
}

void add_step(engine *e, const void *args) {
    assert(e->step_count < MAX_STEPS);
    check(NULL, ops_case_from_args(args, &e->steps[e->step_count++]));
}

void add_packed_step(engine *e, const void *args) {
    int step = e->step_count;
    add_step(e, args);
    check(e->context, ops_pack(e->context, args, &e->packed[step]));
    ops_case_set_packed(e->steps[step], e->packed[step]);
}

void run_steps(const engine *e) {
    for (int i = 0; i < e->step_count; i++)
        check(e->context, ops_run(e->context, ops_case_args(e->steps[i])));
}

void free_engine(engine *e) {
    for (int i = 0; i < e->step_count; i++) {
        ops_case_destroy(e->steps[i]);
        ops_packed_destroy(e->packed[i]);
    }
    for (int i = 0; i < e->tensor_count; i++)
        ops_free(e->context, e->tensors[i].data);
    ops_context_destroy(e->context);
}
