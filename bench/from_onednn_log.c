/* The log that oneDNN prints with ONEDNN_VERBOSE=1. Each execution in it is a problem. */
#include "bench/descriptor.h"
#include "harness/lines.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { PRIMITIVE, PROPAGATION, MEMORY, ATTRIBUTES, AUXILIARY, PROBLEM, COLUMNS };
enum { MAX_FIELDS = 32, WORD_SIZE = 64 };

typedef struct log_reader {
    importer *importer;
    int distance[COLUMNS]; /* of each column from that of the operation, "exec" */
} log_reader;

typedef struct execution {
    const char *column[COLUMNS];
    translation out;
} execution;

/* "src:f32:a:blocked:acdb::f0": the name, type, properties, kind, tag, strides and flags. */
typedef struct memory {
    char type[WORD_SIZE], tag[WORD_SIZE], strides[4 * WORD_SIZE];
    const char *flags;
    bool present, is_plain; /* a plain tag is an order of axes, without blocks */
} memory;

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* What follows `name` at the start of one of the words in `text`, or null. */
static const char *after_word(const char *text, const char *name) {
    for (; *text; text += strcspn(text, " "), text += strspn(text, " "))
        if (starts_with(text, name))
            return text + strlen(name);
    return NULL;
}

static void take_part(const char **text, char *part, size_t size) {
    int length = (int)strcspn(*text, ": ");
    snprintf(part, size, "%.*s", length, *text);
    *text += length + ((*text)[length] == ':');
}

/* Older logs call a gradient "diff_src", and eltwise calls its source "data". */
static const char *find_memory(const execution *e, const char *name) {
    char gradient[WORD_SIZE];
    snprintf(gradient, sizeof gradient, "diff_%s", name);
    const char *all = e->column[MEMORY], *at = after_word(all, name);
    at = at ? at : after_word(all, gradient);
    return at || strcmp(name, "src") != 0 ? at : after_word(all, "data");
}

static memory memory_named(const execution *e, const char *name) {
    memory m = {.flags = ""};
    const char *at = find_memory(e, name);
    if (!at || !*at++) /* the name ends with a colon, or in older logs an underscore */
        return m;
    take_part(&at, m.type, sizeof m.type);
    for (int part = 0; part < 3; part++)
        take_part(&at, m.tag, sizeof m.tag);
    if (isdigit((unsigned char)*at))
        take_part(&at, m.strides, sizeof m.strides);
    m.flags = at;
    m.present = strcmp(m.type, "undef") != 0;
    m.is_plain = *m.tag && !m.tag[strspn(m.tag, "abcdefgh")];
    return m;
}

static const char *layout_of(const memory *m) {
    size_t rank = strlen(m->tag);
    if (!m->is_plain || *m->strides)
        return NULL;
    if (!strncmp(m->tag, "abcdefgh", rank))
        return "nchw";
    return !strncmp(m->tag, "acdefgh", rank - 1) ? "nhwc" : NULL;
}

static void put_layout(execution *e) {
    memory source = memory_named(e, "src"), result = memory_named(e, "dst");
    const char *layout = layout_of(&source) ? layout_of(&source) : "nhwc";
    put_word(&e->out, "layout=%s", layout);
    if (!layout_of(&source) || (result.present && strcmp(source.tag, result.tag) != 0))
        put_change(&e->out, "the layouts %s and %s become %s", source.tag, result.tag, layout);
}

static bool is_backward(const execution *e) {
    return starts_with(e->column[PROPAGATION], "backward");
}

static void put_type(execution *e, const char *tensor, const memory *m) {
    if (m->present)
        put_word(&e->out, "%s.dtype=%s", tensor, m->type);
}

/* A backward line names each gradient by its tensor. */
static void put_types(execution *e, const char *weights_name) {
    memory source = memory_named(e, "src"), weights = memory_named(e, "wei");
    memory bias = memory_named(e, "bia"), result = memory_named(e, "dst");
    bool of_weights = !strcmp(e->column[PROPAGATION], "backward_weights");
    put_word(&e->out, "dtype=%s", source.type);
    if (weights_name)
        put_type(e, of_weights ? "dw" : weights_name, &weights);
    if (bias.present)
        put_word(&e->out, "bias=1");
    put_type(e, of_weights ? "dbias" : "bias", &bias);
    put_type(e, is_backward(e) ? "dy" : "y", &result);
}

static void put_activation(translation *t, const char *key, const char *algorithm, double alpha,
                           double beta) {
    static const char *const plain[][2] = {
        {"eltwise_logistic", "sigmoid"},    {"eltwise_tanh", "tanh"}, {"eltwise_gelu_erf", "gelu"},
        {"eltwise_gelu_tanh", "gelu_tanh"}, {"eltwise_exp", "exp"},   {"eltwise_log", "log"},
        {"eltwise_sqrt", "sqrt"},           {"eltwise_mish", "mish"}};
    const double printed_precision = 1e-5, sixth = 1.0 / 6;
    const char *name = NULL;
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        name = strcmp(algorithm, plain[i][0]) ? name : plain[i][1];
    if (!strcmp(algorithm, "eltwise_relu") && alpha == 0)
        name = "relu";
    if (!strcmp(algorithm, "eltwise_swish") && alpha == 1)
        name = "silu";
    if (!strcmp(algorithm, "eltwise_hardswish") && beta == 0.5 &&
        alpha > sixth - printed_precision && alpha < sixth + printed_precision)
        name = "hard_swish";
    if (name)
        put_word(t, "%s=%s", key, name);
    else if (!strcmp(algorithm, "eltwise_relu"))
        put_word(t, "%s=leaky_relu slope=%g", key, alpha);
    else if (!strcmp(algorithm, "eltwise_clip") || !strcmp(algorithm, "eltwise_clip_v2"))
        put_word(t, "%s=clamp clamp_min=%g clamp_max=%g", key, alpha, beta);
    else
        put_obstacle(t, "%s with alpha %g and beta %g has no translation", algorithm, alpha, beta);
}

/* The epilogue is at most a sum and then an activation: "sum:0.5+eltwise_relu". */
static void put_post_ops(translation *t, char *list) {
    bool activated = false;
    for (int position = 0; list; position++) {
        char *values = strsep(&list, "+"), *end = "";
        const char *name = strsep(&values, ":");
        double first = values ? strtod(values, &end) : 0;
        double second = *end == ':' ? strtod(end + 1, &end) : 0;
        if (!strcmp(name, "sum") && position == 0 && second == 0 && !*end)
            put_word(t, "beta=%g", values ? first : 1);
        else if (starts_with(name, "eltwise_") && !activated && !*end)
            put_activation(t, "act", name, first, second);
        else
            put_obstacle(t, "the post-op %.40s has no translation in that place", name);
        activated |= starts_with(name, "eltwise_");
    }
}

static void put_attributes(execution *e) {
    char copy[OPS_LINE_SIZE], *rest = copy;
    snprintf(copy, sizeof copy, "%s", e->column[ATTRIBUTES]);
    for (char *word; (word = take_word(&rest));)
        if (starts_with(word, "attr-post-ops:"))
            put_post_ops(&e->out, strchr(word, ':') + 1);
        else if (!strcmp(word, "attr-fpmath:tf32"))
            put_word(&e->out, "math=tf32");
        else if (starts_with(word, "attr-deterministic"))
            put_word(&e->out, "reproducible=1");
        else if (!starts_with(word, "attr-scratchpad") && strcmp(word, "attr-fpmath:strict") != 0)
            put_obstacle(&e->out, "the attribute %.80s has no translation", word);
}

static bool put_convolution(execution *e) {
    descriptor d;
    if (!parse_descriptor(e->column[PROBLEM], &d) ||
        !put_window(&e->out, "conv", d, starts_with(e->column[PRIMITIVE], "de")))
        return false;
    put_layout(e);
    put_types(e, "w");
    return true;
}

static bool put_pooling(execution *e) {
    descriptor d;
    if (!parse_descriptor(e->column[PROBLEM], &d) || !put_window(&e->out, "pool", d, false))
        return false;
    put_word(&e->out, "mode=%s count_pad=%d", strstr(e->column[AUXILIARY], "_max") ? "max" : "avg",
             strstr(e->column[AUXILIARY], "include_padding") != NULL);
    put_layout(e);
    put_types(e, NULL);
    return true;
}

/* The last letter of a tag is the contiguous axis. */
static void put_strides(translation *t, const char *tensor, const memory *m, dims shape) {
    char key[WORD_SIZE];
    snprintf(key, sizeof key, "%s.strides", tensor);
    if (!m->is_plain || (int)strlen(m->tag) != shape.rank) {
        put_change(t, "the layout %s of %s becomes row-major", m->tag, tensor);
        return;
    }
    int64_t strides[OPS_MAX_RANK] = {0};
    uint64_t stride = 1; /* an overflow makes a tensor that libops refuses */
    for (int i = shape.rank - 1; i >= 0; i--) {
        strides[m->tag[i] - 'a'] = (int64_t)stride;
        stride *= (uint64_t)shape.at[m->tag[i] - 'a'];
    }
    int dropped = shape.rank == 3 && strstr(t->line, " batch=1 ") != NULL; /* as in case lines */
    const char *given = m->strides;
    dims stated;
    if (take_dims(&given, &stated) && stated.rank == shape.rank)
        memcpy(strides, stated.at, sizeof strides);
    put_sizes(t, key, shape.rank - dropped, strides + dropped);
}

static bool put_product(execution *e) {
    dims shapes[3];
    const char *name;
    if (!put_matmul(&e->out, e->column[PROBLEM], shapes, &name))
        return false;
    put_types(e, "b");
    memory a = memory_named(e, "src"), b = memory_named(e, "wei"), y = memory_named(e, "dst");
    memory bias = memory_named(e, "bia");
    const char *mask = strstr(bias.flags, "mask");
    if (bias.present && mask && strtol(mask + strlen("mask"), NULL, 10) != 1 << (shapes->rank - 1))
        put_obstacle(&e->out, "a bias that is not by column has no translation");
    put_strides(&e->out, "a", &a, shapes[0]);
    if (b.is_plain)
        put_strides(&e->out, "b", &b, shapes[1]);
    else
        put_word(&e->out, "packed=1");
    put_strides(&e->out, "y", &y, shapes[2]);
    return true;
}

/* Each gradient of y = x w' is a GEMM too, whose factors and result are other tensors. */
static void put_inner_gradient(execution *e, const descriptor *d, double depth) {
    memory x = memory_named(e, "src"), w = memory_named(e, "wei"), dy = memory_named(e, "dst");
    int64_t batch = d->plain[BATCH], outputs = d->plain[OUT_CHANNELS];
    bool of_data = !strcmp(e->column[PROPAGATION], "backward_data");
    put_word(&e->out, "gemm m=%" PRId64 " n=%.0f k=%" PRId64 " ta=%d tb=%d dtype=%s",
             of_data ? batch : outputs, depth, of_data ? outputs : batch, !of_data,
             of_data && *w.tag == 'b', dy.type);
    put_type(e, "b", of_data ? &w : &x);
    put_type(e, "y", of_data ? &x : &w);
    if (memory_named(e, "bia").present)
        put_change(&e->out, "the bias gradient is left out");
}

static bool put_inner_product(execution *e) {
    descriptor d;
    if (!parse_descriptor(e->column[PROBLEM], &d))
        return false;
    double depth = (double)d.plain[IN_CHANNELS];
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        depth *= d.axis[IN][axis] == ABSENT ? 1 : (double)d.axis[IN][axis];
    if (is_backward(e)) {
        put_inner_gradient(e, &d, depth);
        return true;
    }
    memory weights = memory_named(e, "wei");
    put_word(&e->out, "gemm m=%" PRId64 " n=%" PRId64 " k=%.0f tb=%d packed=%d", d.plain[BATCH],
             d.plain[OUT_CHANNELS], depth, *weights.tag == 'a', !weights.is_plain);
    put_types(e, "b");
    return true;
}

static double auxiliary_number(const execution *e, const char *name) {
    const char *value = after_word(e->column[AUXILIARY], name);
    return value ? strtod(value, NULL) : 0;
}

static bool put_elementwise(execution *e) {
    char algorithm[WORD_SIZE] = "";
    const char *given = after_word(e->column[AUXILIARY], "alg:");
    if (given)
        take_part(&given, algorithm, sizeof algorithm);
    char *from_result = strstr(algorithm, "_use_dst_for_bwd");
    if (from_result)
        *from_result = '\0';
    if (!strcmp(e->column[PRIMITIVE], "softmax")) {
        put_word(&e->out, "softmax axis=%g log=%d", auxiliary_number(e, "axis:"),
                 !strcmp(algorithm, "softmax_log"));
    } else {
        put_word(&e->out, "act%s", from_result && is_backward(e) ? " from=y" : "");
        put_activation(&e->out, "fn", algorithm, auxiliary_number(e, "alpha:"),
                       auxiliary_number(e, "beta:"));
    }
    dims shape;
    const char *text = e->column[PROBLEM];
    if (!take_dims(&text, &shape))
        return FAILED("expected sizes such as 2x3x4, not \"%.80s\"", e->column[PROBLEM]);
    put_sizes(&e->out, "shape", shape.rank, shape.at);
    put_layout(e);
    put_types(e, NULL);
    return true;
}

static bool translate(execution *e) {
    static const struct {
        const char *primitive;
        bool (*put)(execution *e);
    } known[] = {{"convolution", put_convolution},
                 {"deconvolution", put_convolution},
                 {"pooling", put_pooling},
                 {"matmul", put_product},
                 {"inner_product", put_inner_product},
                 {"eltwise", put_elementwise},
                 {"softmax", put_elementwise}};
    const char *primitive = e->column[PRIMITIVE], *propagation = e->column[PROPAGATION];
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(known[i].primitive, primitive) != 0)
            continue;
        if (!known[i].put(e))
            return false;
        put_attributes(e);
        if (is_backward(e) && known[i].put != put_inner_product)
            put_word(&e->out, "dir=bwd%s",
                     known[i].put == put_convolution ? propagation + strlen("backward") : "");
        return true;
    }
    if (!strcmp(primitive, "reorder"))
        put_obstacle(&e->out, "a reorder to or from oneDNN's own layouts has no counterpart");
    else
        put_obstacle(&e->out, "the primitive %.40s has no translation", primitive);
    return true;
}

static int split_fields(char *line, char *fields[MAX_FIELDS]) {
    int count = 0;
    while (line && count < MAX_FIELDS)
        fields[count++] = strsep(&line, ",");
    return count;
}

static int find_field(char *const *fields, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (starts_with(fields[i], name) && strchr(": \t", fields[i][strlen(name)]))
            return i;
    return -1;
}

static bool read_template(log_reader *r, const char *names) {
    static const char *const columns[COLUMNS] = {"primitive",  "prop_kind", "memory_descriptors",
                                                 "attributes", "auxiliary", "problem_desc"};
    char copy[OPS_LINE_SIZE], *fields[MAX_FIELDS];
    snprintf(copy, sizeof copy, "%s", names);
    int count = split_fields(copy, fields), operation = find_field(fields, count, "operation");
    for (int i = 0; i < COLUMNS; i++) {
        int field = find_field(fields, count, columns[i]);
        if (field < 0 || operation < 0)
            return FAILED("the template lacks %s", field < 0 ? columns[i] : "operation");
        r->distance[i] = field - operation;
    }
    return true;
}

/* The program's own output may lie between the log's lines, or start one. */
static bool visit_line(void *state, const char *line, const char *place) {
    log_reader *r = state;
    r->importer->place = place;
    line = strstr(line, "_verbose,");
    const char *names = line ? strstr(line, "template:") : NULL;
    if (!line || names)
        return !line || strstr(line, ",graph,") || read_template(r, strchr(names, ':') + 1);

    char copy[LONGEST_LINE], *fields[MAX_FIELDS];
    snprintf(copy, sizeof copy, "%s", line);
    int count = split_fields(copy, fields), operation = find_field(fields, count, "exec");
    if (operation < 0 || starts_with(fields[operation], "exec:check"))
        return true;
    execution e = {0};
    if (find_field(fields, operation, "graph") >= 0 ||
        find_field(fields, operation, "ukernel") >= 0)
        put_obstacle(&e.out, "only primitives are read, not a %s", fields[operation - 1]);
    for (int i = 0; i < COLUMNS && !*e.out.obstacle; i++) {
        int field = operation + r->distance[i];
        if (field < 0 || field >= count - 1) /* the time is last */
            put_obstacle(&e.out, "the line is cut short");
        else
            e.column[i] = fields[field];
    }
    if (!*e.out.obstacle && !translate(&e))
        return false;
    finish_translation(r->importer, &e.out);
    return true;
}

bool read_onednn_log(importer *im, const char *path) {
    log_reader r = {im};
    /* A log that was filtered has lost its template, and most likely had the usual one. */
    return read_template(&r, "operation,engine,primitive,implementation,prop_kind,"
                             "memory_descriptors,attributes,auxiliary,problem_desc") &&
           read_lines(path, visit_line, &r);
}
