/* Reads tensors from DLPack capsules, of the versions before and after 1.0. */
#include "core.h"

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* null strides are row-major */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_READ_ONLY = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6, DL_FLOAT8_E4M3FN = 10 };

static const struct {
    uint8_t code, bits;
    ops_dtype dtype;
} types[] = {
    {DL_FLOAT, 32, OPS_F32},   {DL_FLOAT, 16, OPS_F16},
    {DL_BFLOAT, 16, OPS_BF16}, {DL_FLOAT, 64, OPS_F64},
    {DL_INT, 8, OPS_S8},       {DL_UINT, 8, OPS_U8},
    {DL_INT, 32, OPS_S32},     {DL_INT, 64, OPS_S64},
    {DL_BOOL, 8, OPS_BOOL},    {DL_FLOAT8_E4M3FN, 8, OPS_F8_E4M3},
};

static bool read_type(const dl_tensor *from, const char *what, ops_dtype *dtype) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (types[i].code == from->code && types[i].bits == from->bits && from->lanes == 1) {
            *dtype = types[i].dtype;
            return true;
        }
    PyErr_Format(PyExc_TypeError, "%s has a type that libops lacks (DLPack code %d, %d bits)", what,
                 from->code, from->bits);
    return false;
}

static bool describe(const dl_tensor *from, const char *what, ops_tensor *to) {
    if (from->rank > OPS_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "%s has %d axes; the most is %d", what, from->rank,
                     OPS_MAX_RANK);
        return false;
    }
    ops_dtype dtype;
    if (!read_type(from, what, &dtype))
        return false;
    const char *data = from->data ? (char *)from->data + from->byte_offset : NULL;
    *to = ops_tensor_dense(dtype, data, from->rank, from->shape);
    for (int axis = 0; from->strides && axis < from->rank; axis++)
        to->strides[axis] = from->strides[axis];
    return true;
}

static bool read_capsule(PyObject *capsule, const char *what, struct call_slot *slot) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        slot->read_only = false;
        return describe(PyCapsule_GetPointer(capsule, "dltensor"), what, &slot->tensor);
    }
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major == 1) {
            slot->read_only = versioned->flags & DL_READ_ONLY;
            return describe(&versioned->tensor, what, &slot->tensor);
        }
    }
    PyErr_Format(PyExc_TypeError, "%s is a %R; it must be a NumPy array or a PyTorch tensor", what,
                 Py_TYPE(capsule));
    return false;
}

/* Takes bytes for pairs of 4-bit values along one axis. */
static bool split_bytes(ops_tensor *t, PyObject *type, int axis, long long length,
                        const char *what) {
    int32_t dtype;
    if (!read_constant(ops_dtype_constants, type, what, &dtype))
        return false;
    axis += axis < 0 ? t->rank : 0;
    if (t->dtype != OPS_U8 || ops_dtype_bits((ops_dtype)dtype) != 4 || axis < 0 ||
        axis >= t->rank || length < 0 || length - length / 2 != t->shape[axis] ||
        (t->shape[axis] > 1 && t->strides[axis] != 1)) {
        PyErr_Format(PyExc_ValueError,
                     "%s has %lld values of %R along axis %d; they must be of 4 bits, in half as "
                     "many contiguous uint8",
                     what, length, type, axis);
        return false;
    }
    t->dtype = (ops_dtype)dtype;
    for (int each = 0; each < t->rank; each++)
        t->strides[each] = each == axis ? 1 : 2 * t->strides[each];
    t->shape[axis] = length;
    return true;
}

bool read_dlpack(PyObject *value, const char *what, struct call_slot *slot) {
    PyObject *capsule, *type;
    int axis;
    long long length;
    if (!PyTuple_Check(value) || PyTuple_Size(value) == 0 ||
        !PyCapsule_CheckExact(PyTuple_GetItem(value, 0)))
        return read_capsule(value, what, slot);
    return PyArg_ParseTuple(value, "OOiL", &capsule, &type, &axis, &length) &&
           read_capsule(capsule, what, slot) &&
           split_bytes(&slot->tensor, type, axis, length, what);
}
