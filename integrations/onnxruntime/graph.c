#include "graph.h"

#include <malloc.h>
#include <search.h>
#include <stdlib.h>

static int compare_names(const void *a, const void *b) {
    return strcmp(((const value *)a)->name, ((const value *)b)->name);
}

value *new_value(graph *g, const char *name) {
    value *v = NEW(&g->memory, value, 1);
    v->id = g->value_count++;
    v->next = g->values;
    g->values = v;
    if (name) {
        v->name = pool_text(&g->memory, "%s", name);
        REQUIRE(tsearch(v, &g->names, compare_names), "out of memory");
    }
    return v;
}

value *find_value(const graph *g, const char *name) {
    value **found = tfind(&(value){.name = name}, &g->names, compare_names);
    return found ? *found : NULL;
}

int64_t element_count(const value *v) {
    int64_t count = 1;
    for (int axis = 0; axis < v->rank; axis++)
        count *= v->shape[axis];
    return count;
}

static size_t byte_count(const value *v) {
    return (size_t)element_count(v) * ops_dtype_size(v->dtype);
}

ops_tensor constant_tensor(const value *v) {
    return ops_tensor_dense(v->dtype, v->data, v->rank, v->shape);
}

bool is_scalar(const value *v, float *element) {
    if (!v || !v->is_constant || element_count(v) != 1)
        return false;
    *element = (float)ops_element_get(v->dtype, v->data, 0);
    return true;
}

value *new_constant(graph *g, const value *like) {
    value *v = new_value(g, NULL);
    v->dtype = like->dtype, v->rank = like->rank;
    memcpy(v->shape, like->shape, sizeof v->shape);
    v->data = allocate(byte_count(v));
    v->is_constant = v->owns_data = true;
    v->readers = 1;
    return v;
}

/* A sequence holds a counted reference to each of its tensors. So the weights are not copied, and
 * each is freed as soon as it has been packed. A file of weights may have them at any offset. */
void keep_constant(value *v, const OrtValue *contents) {
    if ((uintptr_t)v->data % ops_dtype_size(v->dtype) == 0) {
        ORT(CreateValue, &contents, 1, ONNX_TYPE_SEQUENCE, &v->keeper);
        return;
    }
    v->data = memcpy(allocate(byte_count(v)), v->data, byte_count(v));
    v->owns_data = true;
}

static void free_data(value *v) {
    if (v->owns_data)
        free(v->data);
    if (v->keeper)
        ort->ReleaseValue(v->keeper);
    v->data = v->keeper = NULL;
}

void release_constant(value *v) {
    if (--v->readers > 0)
        return;
    free_data(v);
#ifdef __GLIBC__
    /* The hole that it leaves in the heap is too small for the next packed weights, which start on
     * a huge page. */
    if (byte_count(v) >= HUGE_PAGE)
        malloc_trim(0);
#endif
}

void mark_early_values(graph *g) {
    for (const node *n = g->nodes + g->node_count; n-- > g->nodes;) {
        bool is_early = false;
        for (int i = 0; i < n->output_count; i++)
            is_early |= n->outputs[i] && n->outputs[i]->is_early;
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                n->outputs[i]->is_early = is_early;
        bool needs_contents = is_early && !is_op(n, "Shape") && !is_op(n, "Size");
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i] && (needs_contents || (i < INPUT_SLOTS && n->op->early & INPUT(i))))
                n->inputs[i]->is_early = true;
    }
}

static void leave_to_pool(void *v) {
    (void)v;
}

void free_graph(graph *g) {
    for (int i = 0; i < g->node_count; i++)
        for (const node *n = &g->nodes[i]; n && n->packed; n = n->unfused) {
            ops_packed_destroy(*n->packed);
            *n->packed = NULL;
        }
    for (value *v = g->values; v; v = v->next)
        free_data(v);
    tdestroy(g->names, leave_to_pool);
    pool_drain(&g->memory);
}

bool is_live(const node *n) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && n->outputs[i]->uses > 0)
            return true;
    return false;
}

bool is_op(const node *n, const char *name) {
    return n && n->op && equal(n->op->name, name);
}

bool has_type(const value *v, unsigned types) {
    return types >> v->dtype & 1;
}

const attribute *find_attribute(const node *n, const char *name) {
    for (int i = 0; i < n->attribute_count; i++)
        if (equal(n->attributes[i].name, name))
            return &n->attributes[i];
    return NULL;
}

ints ints_attribute(const node *n, const char *name) {
    const attribute *a = find_attribute(n, name);
    return a ? a->integers : (ints){0};
}

int64_t int_attribute(const node *n, const char *name, int64_t otherwise) {
    ints list = ints_attribute(n, name);
    return list.count ? list.at[0] : otherwise;
}

float float_attribute(const node *n, const char *name, float otherwise) {
    const attribute *a = find_attribute(n, name);
    return a ? a->real : otherwise;
}

const char *text_attribute(const node *n, const char *name, const char *otherwise) {
    const attribute *a = find_attribute(n, name);
    return a && a->text ? a->text : otherwise;
}

int choice_attribute(const node *n, const char *name, const char *const *choices) {
    const char *text = text_attribute(n, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (equal(text, choices[i]))
            return i;
    return -1;
}
