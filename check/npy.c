/* A file is the magic string, a version, the header's length, the header, and the elements:
 *
 *     \x93NUMPY 1 0 <length> {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 *
 * The length is little-endian, of two bytes in version 1 and of four in versions 2 and 3. */
#include "check/npy.h"

#include "check/job.h"
#include "harness/elements.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, HEADER_ALIGNMENT = 64, LONGEST_HEADER = 1 << 16 };
#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')

static const struct {
    const char *code, *name;
} types[] = {
    [OPS_F32] = {"f4", "float32"}, [OPS_F16] = {"f2", "float16"}, [OPS_F64] = {"f8", "float64"},
    [OPS_S8] = {"i1", "int8"},     [OPS_U8] = {"u1", "uint8"},    [OPS_S32] = {"i4", "int32"},
    [OPS_S64] = {"i8", "int64"},   [OPS_BOOL] = {"b1", "bool"},
};

/* A type that NumPy lacks travels in a wider one. */
static ops_dtype in_numpy(ops_dtype dtype) {
    switch (dtype) {
    case OPS_BF16:
    case OPS_F8_E4M3: return OPS_F32;
    case OPS_S4: return OPS_S8;
    case OPS_U4: return OPS_U8;
    default: return dtype;
    }
}

const char *npy_type_name(ops_dtype dtype) {
    return types[in_numpy(dtype)].name;
}

/* As Python prints it: "()", "(5,)", "(2, 3)". */
static void shape_text(const ops_tensor *t, char text[LABEL_SIZE]) {
    snprintf(text, LABEL_SIZE, "(");
    for (int axis = 0; axis < t->rank; axis++)
        append_text(text, LABEL_SIZE, "%s%" PRId64, axis ? ", " : "", t->shape[axis]);
    append_text(text, LABEL_SIZE, "%s)", t->rank == 1 ? "," : "");
}

static void write_contents(FILE *file, const ops_tensor *t) {
    char shape[LABEL_SIZE], header[TEXT_SIZE] = "";
    ops_dtype stored = in_numpy(t->dtype);
    shape_text(t, shape);
    APPEND(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': %s, }", NATIVE_ORDER,
           types[stored].code, shape);
    int prefix = MAGIC_BYTES + 4;
    int length =
        ((prefix + (int)strlen(header)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - prefix;
    fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, length % 256, length / 256, length - 1, header);
    for (int64_t i = 0, count = ops_tensor_elements(t); i < count; i++) {
        float widened;
        if (stored != t->dtype)
            ops_element_set(stored, &widened, 0, element_at(t, i));
        fwrite(stored != t->dtype ? (void *)&widened : address_at(t, i), ops_dtype_size(stored), 1,
               file);
    }
}

bool npy_write(const char *path, const ops_tensor *t) {
    FILE *file = fopen(path, "wb");
    if (!file)
        return FAILED("%s: %s", path, strerror(errno));
    write_contents(file, t);
    bool written = !ferror(file);
    return (fclose(file) == 0 && written) || FAILED("%s: %s", path, strerror(errno));
}

typedef struct layout {
    ops_dtype dtype; /* of the file's elements */
    bool swapped, fortran_order;
} layout;

static bool cut_short(FILE *file, const char *part) {
    return ferror(file) ? FAILED("%s", strerror(errno))
                        : FAILED("the file is cut short, within its %s", part);
}

static bool read_header(FILE *file, char header[LONGEST_HEADER]) {
    unsigned char start[MAGIC_BYTES + 2] = {0}, size[4] = {0};
    size_t got = fread(start, 1, sizeof start, file);
    if (memcmp(start, magic, got < MAGIC_BYTES ? got : MAGIC_BYTES) != 0)
        return FAILED("it is not a .npy file%s; write it with numpy.save",
                      memcmp(start, "PK", 2) != 0 ? "" : " but a zip archive, such as an .npz");
    if (got < sizeof start)
        return cut_short(file, "header");
    int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return FAILED("its format's version (%d) must be 1, 2 or 3", version);
    if (!fread(size, version == 1 ? 2 : 4, 1, file))
        return cut_short(file, "header");
    size_t length = size[0] | (size_t)size[1] << 8;
    if (size[2] || size[3])
        return FAILED("its header must be shorter than %d bytes", LONGEST_HEADER);
    header[length] = '\0';
    return fread(header, 1, length, file) == length || cut_short(file, "header");
}

/* The text after a key of the header, or "". */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key), *colon = at ? strchr(at, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bool read_type(const char *value, ops_dtype wanted, layout *l) {
    char code[8] = "";
    if (*value != '\'' && *value != '"')
        return FAILED("its elements must be plain %s, not records", npy_type_name(wanted));
    APPEND(code, "%.*s", (int)strcspn(value + 1, "'\""), value + 1);
    const char *kind = code + strspn(code, "<>|=");
    l->swapped = (*code == '<' || *code == '>') && *code != NATIVE_ORDER;
    bool raw = wanted == OPS_BF16 && (!strcmp(kind, "u2") || !strcmp(kind, "V2"));
    l->dtype = raw ? wanted : in_numpy(wanted);
    if (raw || !strcmp(kind, types[l->dtype].code))
        return true;
    const char *name = code;
    for (ops_dtype other = OPS_F32; other < LENGTH(types); other++)
        name =
            !types[other].code || strcmp(kind, types[other].code) != 0 ? name : types[other].name;
    return FAILED("its type (%s) must be %s%s", name, npy_type_name(wanted),
                  wanted == OPS_BF16 ? ", or uint16 for the bits of bfloat16" : "");
}

static bool check_shape(const char *value, const ops_tensor *t) {
    const char *at = value + 1;
    bool same = true;
    for (int axis = 0; axis < t->rank && same; axis++) {
        char *end;
        same = strtoll(at, &end, 10) == t->shape[axis] && end != at;
        at = end + strspn(end, "L, ");
    }
    char wanted[LABEL_SIZE];
    shape_text(t, wanted);
    return (same && *at == ')') ||
           FAILED("its shape %.*s must be %s", (int)strcspn(value, ")") + 1, value, wanted);
}

static bool parse_header(const char *header, const ops_tensor *t, layout *l) {
    const char *type = value_of(header, "descr"), *shape = value_of(header, "shape");
    const char *order = value_of(header, "fortran_order");
    l->fortran_order = !strncmp(order, "True", 4);
    if (!*type || *shape != '(' || (!l->fortran_order && strncmp(order, "False", 5) != 0))
        return FAILED("its header is damaged: it must give descr, fortran_order and shape");
    return read_type(type, t->dtype, l) && check_shape(shape, t);
}

/* Column-major order is the row-major order of the reversed axes. */
static ops_tensor in_file_order(const ops_tensor *t, const layout *l) {
    ops_tensor view = *t;
    for (int axis = 0; l->fortran_order && axis < t->rank; axis++) {
        view.shape[axis] = t->shape[t->rank - 1 - axis];
        view.strides[axis] = t->strides[t->rank - 1 - axis];
    }
    return view;
}

static bool read_elements(FILE *file, const ops_tensor *t, const layout *l) {
    ops_tensor view = in_file_order(t, l);
    size_t size = ops_dtype_size(l->dtype);
    for (int64_t i = 0, count = ops_tensor_elements(t); i < count; i++) {
        _Alignas(double) unsigned char bytes[sizeof(double)], ordered[sizeof(double)];
        if (!fread(bytes, size, 1, file))
            return cut_short(file, "data") ||
                   FAILED("%s, after %" PRId64 " of %" PRId64 " elements", failure(), i, count);
        for (size_t b = 0; b < size; b++)
            ordered[b] = bytes[l->swapped ? size - 1 - b : b];
        if (l->dtype == t->dtype) {
            memcpy(address_at(&view, i), ordered, size);
            continue;
        }
        double value = ops_element_get(l->dtype, ordered, 0);
        set_element_at(&view, i, value);
        if (!isnan(value) && element_at(&view, i) != value)
            return FAILED("it holds %.9g, which is no %s value; round it first", value,
                          t->dtype == OPS_BF16 ? "bfloat16" : ops_dtype_name(t->dtype));
    }
    return getc(file) == EOF || FAILED("it has more bytes than its shape accounts for");
}

bool npy_read(const char *path, const ops_tensor *t) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return FAILED("%s: %s", path, errno == ENOENT ? "the file is missing" : strerror(errno));
    char header[LONGEST_HEADER];
    layout l;
    bool fine =
        read_header(file, header) && parse_header(header, t, &l) && read_elements(file, t, &l);
    fclose(file);
    return fine || FAILED("%s: %s", path, failure());
}
