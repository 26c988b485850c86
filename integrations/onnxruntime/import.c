/* From ONNX Runtime's graph, which is gone after compiling, to the provider's. */
#include "import.h"

typedef struct value_list {
    size_t count;
    const OrtValueInfo **at;
} value_list;

/* Reads one of a node's lists of values: Inputs, ImplicitInputs or Outputs. */
#define LIST_VALUES(g, from, which)                                                                \
    list_values(g, from, ort->Node_GetNum##which, ort->Node_Get##which)

static value_list list_values(graph *g, const OrtNode *from,
                              OrtStatus *(*count)(const OrtNode *, size_t *),
                              OrtStatus *(*get)(const OrtNode *, const OrtValueInfo **, size_t)) {
    value_list list;
    check_ort(count(from, &list.count));
    list.at = NEW(&g->memory, const OrtValueInfo *, list.count);
    check_ort(get(from, list.at, list.count));
    return list;
}

static ops_dtype dtype_of(ONNXTensorElementDataType type) {
    switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return OPS_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return OPS_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return OPS_S8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return OPS_U8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return OPS_S32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return OPS_S64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return OPS_BOOL;
    default: return 0;
    }
}

/* Leaves the type 0 for a tensor that libops cannot describe. */
static void read_type(const OrtTensorTypeAndShapeInfo *info, ops_tensor *t) {
    ONNXTensorElementDataType type;
    size_t rank;
    ORT(GetTensorElementType, info, &type);
    ORT(GetDimensionsCount, info, &rank);
    if (rank > OPS_MAX_RANK)
        return;
    ORT(GetDimensions, info, t->shape, rank);
    t->dtype = dtype_of(type), t->rank = (int)rank;
}

ops_tensor import_tensor(const OrtValue *from) {
    OrtTensorTypeAndShapeInfo *info;
    ops_tensor t = {0};
    ORT(GetTensorTypeAndShape, from, &info);
    read_type(info, &t);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    if (t.dtype)
        ORT(GetTensorData, from, (const void **)&t.data);
    return t;
}

static void describe(value *v, ops_tensor t) {
    v->dtype = t.dtype, v->rank = t.rank, v->data = t.data;
    memcpy(v->shape, t.shape, sizeof v->shape);
}

static ops_tensor declared_tensor(const OrtValueInfo *from) {
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    ops_tensor t = {0};
    ort->ReleaseStatus(ort->GetValueInfoTypeInfo(from, &type)); /* a value may have no type */
    if (type)
        ORT(GetOnnxTypeFromTypeInfo, type, &kind);
    if (kind == ONNX_TYPE_TENSOR)
        ORT(CastTypeInfoToTensorInfo, type, &info);
    if (info)
        read_type(info, &t);
    return t;
}

static value *import_value(graph *g, const OrtValueInfo *from) {
    const char *name;
    if (!from)
        return NULL;
    ORT(GetValueInfoName, from, &name);
    value *v = find_value(g, name);
    if (v)
        return v;
    v = new_value(g, name);
    describe(v, declared_tensor(from));
    ORT(ValueInfo_IsFromOuterScope, from, &v->is_captured);
    ORT(ValueInfo_IsConstantInitializer, from, &v->is_constant);
    if (v->is_constant && v->dtype) {
        const OrtValue *contents;
        ORT(ValueInfo_GetInitializerValue, from, &contents);
        describe(v, import_tensor(contents));
        keep_constant(v, contents);
    }
    return v;
}

static int import_values(graph *g, value_list list, value **into) {
    for (size_t i = 0; i < list.count; i++)
        into[i] = import_value(g, list.at[i]);
    return (int)list.count;
}

static value *import_tensor_attribute(graph *g, const OrtOpAttr *from) {
    OrtValue *contents;
    value *v = new_value(g, NULL);
    ORT(OpAttr_GetTensorAttributeAsOrtValue, from, &contents);
    ops_tensor t = import_tensor(contents);
    t.data =
        pool_copy(&g->memory, t.data, (size_t)ops_tensor_elements(&t) * ops_dtype_size(t.dtype));
    ort->ReleaseValue(contents);
    describe(v, t);
    v->is_constant = true;
    return v;
}

/* The bytes of an attribute, followed by a zero. */
static void *read_attribute(graph *g, const OrtOpAttr *from, OrtOpAttrType type, size_t *bytes) {
    *bytes = 0;
    ort->ReleaseStatus(ort->ReadOpAttr(from, type, NULL, 0, bytes)); /* fails, and gives the size */
    void *contents = pool_take(&g->memory, *bytes + 1);
    if (*bytes)
        ORT(ReadOpAttr, from, type, contents, *bytes, bytes);
    return contents;
}

static attribute import_attribute(graph *g, const OrtOpAttr *from) {
    attribute a = {0};
    OrtOpAttrType type;
    size_t bytes;
    ORT(OpAttr_GetName, from, &a.name);
    a.name = pool_text(&g->memory, "%s", a.name);
    ORT(OpAttr_GetType, from, &type);
    if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
        a.integers.at = read_attribute(g, from, type, &bytes);
        a.integers.count = (int)(bytes / sizeof(int64_t));
    } else if (type == ORT_OP_ATTR_FLOAT) {
        ORT(ReadOpAttr, from, type, &a.real, sizeof a.real, &bytes);
    } else if (type == ORT_OP_ATTR_STRING) {
        a.text = read_attribute(g, from, type, &bytes);
    } else if (type == ORT_OP_ATTR_TENSOR) {
        a.tensor = import_tensor_attribute(g, from);
    }
    return a;
}

static void import_attributes(graph *g, const OrtNode *from, node *n) {
    size_t count;
    ORT(Node_GetNumAttributes, from, &count);
    const OrtOpAttr **list = NEW(&g->memory, const OrtOpAttr *, count);
    ORT(Node_GetAttributes, from, list, count);
    n->attributes = NEW(&g->memory, attribute, count);
    for (size_t i = 0; i < count; i++)
        n->attributes[n->attribute_count++] = import_attribute(g, list[i]);
}

/* What the node's subgraphs read counts among its inputs. */
static void import_edges(graph *g, const OrtNode *from, node *n) {
    value_list inputs = LIST_VALUES(g, from, Inputs), outputs = LIST_VALUES(g, from, Outputs);
    value_list captured = LIST_VALUES(g, from, ImplicitInputs);
    n->inputs = NEW(&g->memory, value *, inputs.count + captured.count + INPUT_SLOTS);
    n->outputs = NEW(&g->memory, value *, outputs.count + OUTPUT_SLOTS);
    n->input_count = import_values(g, inputs, n->inputs);
    n->input_count += import_values(g, captured, n->inputs + n->input_count);
    n->output_count = import_values(g, outputs, n->outputs);
}

static void move_to_slots(graph *g, node *n) {
    value **moved = NEW(&g->memory, value *, INPUT_SLOTS);
    for (int i = 0; i < n->input_count; i++)
        moved[n->op->slots[i]] = n->inputs[i];
    n->inputs = moved, n->input_count = INPUT_SLOTS;
}

static void import_node(graph *g, const OrtNode *from, node *n) {
    const char *type, *domain, *name, *provider;
    ORT(Node_GetOperatorType, from, &type);
    ORT(Node_GetDomain, from, &domain);
    ORT(Node_GetName, from, &name);
    ORT(Node_GetEpName, from, &provider);
    ORT(Node_GetSinceVersion, from, &n->version);
    bool is_standard = !*domain || equal(domain, "ai.onnx");
    n->type = type =
        pool_text(&g->memory, "%s%s%s", is_standard ? "" : domain, is_standard ? "" : ".", type);
    n->label = pool_text(&g->memory, "%s '%s'", type, name);
    n->packed = NEW(&g->memory, ops_packed *, 1);

    import_edges(g, from, n);
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i])
            n->inputs[i]->uses++, n->inputs[i]->readers++;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            n->outputs[i]->producer = n;

    bool is_taken = provider && *provider && !equal(provider, PROVIDER_NAME);
    if (!is_taken && is_known_operator(type)) {
        import_attributes(g, from, n);
        n->op = find_operation(type, n);
    }
    if (n->op && n->op->slots)
        move_to_slots(g, n);
}

const OrtNode **import_nodes(graph *g, const OrtGraph *from) {
    size_t count;
    ORT(Graph_GetNumNodes, from, &count);
    const OrtNode **originals = NEW(&g->memory, const OrtNode *, count);
    ORT(Graph_GetNodes, from, originals, count);
    g->nodes = NEW(&g->memory, node, count);
    g->node_count = (int)count;
    for (size_t i = 0; i < count; i++)
        import_node(g, originals[i], &g->nodes[i]);
    return originals;
}

static value **find_values(graph *g, value_list list, int *count) {
    value **found = NEW(&g->memory, value *, list.count);
    for (size_t i = 0; i < list.count; i++) {
        const char *name;
        ORT(GetValueInfoName, list.at[i], &name);
        found[i] = find_value(g, name);
        REQUIRE(found[i], "no node of the group has the value '%s'", name);
    }
    *count = (int)list.count;
    return found;
}

void import_boundary(graph *g, const OrtNode *fused) {
    g->inputs = find_values(g, LIST_VALUES(g, fused, Inputs), &g->input_count);
    g->outputs = find_values(g, LIST_VALUES(g, fused, Outputs), &g->output_count);
    for (int i = 0; i < g->output_count; i++)
        g->outputs[i]->uses++;
}
