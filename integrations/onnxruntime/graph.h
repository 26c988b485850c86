/* The provider's own form of an ONNX graph. It holds nothing that depends on the inputs' shapes. */
#ifndef PROVIDER_GRAPH_H
#define PROVIDER_GRAPH_H

#include "base.h"

typedef struct node node;
typedef struct planner planner;

typedef struct ints {
    int count;
    const int64_t *at;
} ints;

/* An edge: a constant, an input of the graph, or an output of a node. */
typedef struct value {
    const char *name;
    int id;
    /* What the model declares. The type is 0 if libops cannot describe the value. An unknown size
     * is negative, and an unknown rank looks like 0. */
    ops_dtype dtype;
    int rank;
    int64_t shape[OPS_MAX_RANK];

    node *producer;
    int uses; /* by the nodes that fusion has left, and as an output of the graph */
    /* A shape depends on its contents, so it is computed while planning. */
    bool is_early;
    bool is_captured; /* from an enclosing graph */

    bool is_constant, owns_data;
    void *data;
    OrtValue *keeper; /* keeps ONNX Runtime from freeing `data`, if that is its own */
    int readers;      /* the imported nodes that need `data`, not having packed it */
    struct value *next;
} value;

typedef struct attribute {
    const char *name;
    ints integers; /* one or a list */
    float real;
    const char *text;
    value *tensor;
} attribute;

typedef struct activation {
    ops_activation kind;
    float clamp_min, clamp_max, slope;
} activation;

/* The types that an operator takes as its first input. */
enum {
    FLOATS = 1 << OPS_F32,
    INDICES = 1 << OPS_S32 | 1 << OPS_S64,
    BYTES = 1 << OPS_S8 | 1 << OPS_U8,
    BOOLS = 1 << OPS_BOOL,
    ANY_TYPE = FLOATS | INDICES | BYTES | BOOLS | 1 << OPS_F16,
};

#define INPUT(index) (1U << (index))

typedef struct operation {
    const char *name; /* after its domain and a dot, unless that is ONNX's own */
    int oldest;       /* version */
    unsigned types;
    /* Works out the outputs' shapes and layouts, and the steps that compute them. */
    void (*lower)(planner *p, const node *n);
    int variant;                    /* tells apart the operations that share `lower` */
    unsigned early;                 /* the inputs whose contents `lower` reads */
    bool (*accepts)(const node *n); /* null: always */
    const int *slots;               /* where `lower` wants each input; null: where it is */
    bool is_glue;                   /* not worth taking from ONNX Runtime for its own sake */
} operation;

/* Every node has room for so many inputs and outputs, and an absent one is null. */
enum { INPUT_SLOTS = 11, OUTPUT_SLOTS = 4 };

struct node {
    const operation *op; /* null: left to ONNX Runtime */
    const char *type;
    const char *label; /* for messages */
    int version;
    int input_count, output_count, attribute_count;
    value **inputs, **outputs;
    attribute *attributes;

    /* Set by fusion. */
    activation act;
    ops_residual_mode residual_mode;
    float factor; /* attention's scale, a norm's epsilon */
    /* Gives the same outputs from other inputs, for shapes that do not suit this node. */
    const node *unfused;

    ops_packed **packed; /* shared with the nodes that are fused from this one */
};

typedef struct graph {
    pool memory;
    void *names; /* a search tree of the values */
    value *values;
    int value_count, node_count, input_count, output_count;
    node *nodes; /* in an order in which they can run */
    value **inputs, **outputs;
} graph;

bool is_known_operator(const char *name);

/* The operation that runs a node exactly, or null. */
const operation *find_operation(const char *name, const node *n);

value *new_value(graph *g, const char *name);
value *find_value(const graph *g, const char *name);

/* An uninitialized constant with the type and shape of `like`. */
value *new_constant(graph *g, const value *like);

/* Makes a constant's data, which lies in `contents`, outlast ONNX Runtime's graph. */
void keep_constant(value *v, const OrtValue *contents);

/* One reader less needs a constant's data. */
void release_constant(value *v);

void mark_early_values(graph *g);
void free_graph(graph *g);

bool is_live(const node *n);
bool is_op(const node *n, const char *name);
bool has_type(const value *v, unsigned types);

/* These take a constant. */
int64_t element_count(const value *v);
ops_tensor constant_tensor(const value *v);

/* Whether `v` is a constant of one element, which is then stored. */
bool is_scalar(const value *v, float *element);

const attribute *find_attribute(const node *n, const char *name);
int64_t int_attribute(const node *n, const char *name, int64_t otherwise);
float float_attribute(const node *n, const char *name, float otherwise);
const char *text_attribute(const node *n, const char *name, const char *otherwise);
ints ints_attribute(const node *n, const char *name); /* empty if absent */

/* The place of a text attribute in a list that ends with null, or -1. It is 0 if absent. */
int choice_attribute(const node *n, const char *name, const char *const *choices);

#endif
