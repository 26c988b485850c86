/* Building a job's primitives and arguments. */
#include "backends/onednn/onednn.h"

static dnnl_data_type_t type_of(ops_dtype dtype) {
    switch (dtype) {
    case OPS_F32: return dnnl_f32;
    case OPS_F16: return dnnl_f16;
    case OPS_BF16: return dnnl_bf16;
    case OPS_S8: return dnnl_s8;
    case OPS_U8: return dnnl_u8;
    case OPS_S32: return dnnl_s32;
    default: return dnnl_data_type_undef;
    }
}

static dnnl_memory_desc_t keep(job *j, dnnl_status_t status, dnnl_memory_desc_t *made) {
    if (status != dnnl_success)
        return NULL;
    return j->descriptors[j->descriptor_count++] = *made;
}

dnnl_memory_desc_t describe(job *j, const ops_tensor *t) {
    dnnl_dims_t shape = {0}, strides = {0};
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = t->shape[axis], strides[axis] = t->strides[axis];
        if (shape[axis] > 1 && strides[axis] <= 0)
            return NULL;
    }
    dnnl_memory_desc_t made;
    return keep(
        j, dnnl_memory_desc_create_with_strides(&made, t->rank, shape, type_of(t->dtype), strides),
        &made);
}

dnnl_memory_desc_t describe_with_tag(job *j, const ops_tensor *t, dnnl_format_tag_t tag) {
    dnnl_dims_t shape = {0};
    for (int axis = 0; axis < t->rank; axis++)
        shape[axis] = t->shape[axis];
    dnnl_memory_desc_t made;
    return keep(j, dnnl_memory_desc_create_with_tag(&made, t->rank, shape, type_of(t->dtype), tag),
                &made);
}

dnnl_memory_desc_t describe_image(job *j, const ops_tensor *t) {
    static const dnnl_format_tag_t by_8[] = {dnnl_aBc8b, dnnl_aBcd8b, dnnl_aBcde8b};
    static const dnnl_format_tag_t by_16[] = {dnnl_aBc16b, dnnl_aBcd16b, dnnl_aBcde16b};
    static const dnnl_format_tag_t planar[] = {dnnl_abc, dnnl_abcd, dnnl_abcde};
    if (!j->blocked || t->rank < 3 || t->rank > 5)
        return describe(j, t);
    bool wide = may_use(dnnl_cpu_isa_avx512_core);
    return describe_with_tag(j, t, (t->shape[1] <= 3 ? planar : wide ? by_16 : by_8)[t->rank - 3]);
}

ops_tensor with_rank(const ops_tensor *t, int rank) {
    ops_tensor wider = {.data = t->data, .dtype = t->dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        int own = axis - (rank - t->rank);
        wider.shape[axis] = own < 0 ? 1 : t->shape[own];
        wider.strides[axis] = own < 0 ? ops_tensor_elements(t) : t->strides[own];
    }
    return wider;
}

dnnl_primitive_desc_t *next_description(job *j) {
    return &j->steps[j->step_count].description;
}

static dnnl_status_t make_memory(job *j, const_dnnl_memory_desc_t layout, void *data,
                                 dnnl_memory_t *memory) {
    DNNL(dnnl_memory_create(memory, layout, j->engine, data));
    j->memories[j->memory_count++] = *memory;
    return dnnl_success;
}

static const_dnnl_memory_desc_t wanted_layout(job *j, int argument) {
    return dnnl_primitive_desc_query_md(j->steps[j->step_count - 1].description,
                                        dnnl_query_exec_arg_md, argument);
}

static void add_argument(job *j, int argument, dnnl_memory_t memory) {
    step *last = &j->steps[j->step_count - 1];
    last->arguments[last->argument_count++] = (dnnl_exec_arg_t){argument, memory};
}

dnnl_status_t bind_temporary(job *j, int argument, dnnl_memory_t *memory) {
    if (!*memory)
        DNNL(make_memory(j, wanted_layout(j, argument), DNNL_MEMORY_ALLOCATE, memory));
    add_argument(j, argument, *memory);
    return dnnl_success;
}

dnnl_status_t add_step(job *j) {
    step *added = &j->steps[j->step_count++];
    return dnnl_primitive_create(&added->primitive, added->description);
}

dnnl_status_t reorder(const job *j, dnnl_memory_t from, dnnl_memory_t to) {
    const_dnnl_memory_desc_t from_layout, to_layout;
    DNNL(dnnl_memory_get_memory_desc(from, &from_layout));
    DNNL(dnnl_memory_get_memory_desc(to, &to_layout));
    dnnl_primitive_desc_t description;
    DNNL(dnnl_reorder_primitive_desc_create(&description, from_layout, j->engine, to_layout,
                                            j->engine, NULL));
    dnnl_primitive_t primitive = NULL;
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    dnnl_status_t status = dnnl_primitive_create(&primitive, description);
    if (status == dnnl_success)
        status = dnnl_primitive_execute(primitive, j->stream, 2, arguments);
    dnnl_stream_wait(j->stream);
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(description);
    return status;
}

dnnl_status_t bind_tensor(job *j, int argument, const ops_tensor *const *member,
                          const ops_tensor *view) {
    const_dnnl_memory_desc_t layout = describe(j, view), wanted = wanted_layout(j, argument);
    if (!layout)
        return REFUSE(j, "oneDNN cannot describe these strides or types");
    binding b = {.member = (size_t)((const char *)member - (const char *)j->args)};
    DNNL(make_memory(j, layout, view->data, &b.callers));
    if (dnnl_memory_desc_equal(layout, wanted)) {
        add_argument(j, argument, b.callers);
    } else {
        bool is_constant = argument == DNNL_ARG_WEIGHTS && j->constant_weights;
        if (!j->blocked && !is_constant)
            return REFUSE(j, "oneDNN wants a tensor in another layout");
        DNNL(bind_temporary(j, argument, &b.own));
        DNNL(reorder(j, b.callers, b.own));
        if (argument != DNNL_ARG_DST && argument != DNNL_ARG_DIFF_SRC &&
            argument != DNNL_ARG_DIFF_WEIGHTS)
            return dnnl_success;
    }
    j->bindings[j->binding_count++] = b;
    return dnnl_success;
}
