/* What the files of the extension module share. libops/_core.pyi documents its functions.
 * A function that returns false or null has raised a Python exception. */
#ifndef PYTHON_CORE_H
#define PYTHON_CORE_H

#include <Python.h>

#include "api.h"

#include <ops/case.h>

#include <stdbool.h>

/* The names of the capsules. */
#define CALL_CAPSULE "libops.call"
#define CONTEXT_CAPSULE "libops.context"
#define PACKED_CAPSULE "libops.packed"

/* An argument struct with its descriptors. */
typedef struct call {
    const api_operator *op;
    PyObject *kept; /* by member name, the capsules whose memory the struct points to */
    void *args;
    struct call_slot {
        ops_tensor tensor;
        bool read_only;
    } slots[]; /* one for each tensor member, in order */
} call;

/* Raises the exception for a status other than OPS_OK. */
bool succeeded(ops_status status, const ops_context *context);

/* The value of the constant that a string names. `what` is for the message. */
bool read_constant(const api_constant *constants, PyObject *name, const char *what, int32_t *value);

/* Describes the tensor in a DLPack capsule, which keeps owning it. A tuple of a capsule of bytes,
 * a type, an axis and a length is a tensor of 4-bit values. */
bool read_dlpack(PyObject *value, const char *what, struct call_slot *slot);

/* Refuses a call that would write to read-only memory. */
bool check_writable(const call *c);

PyObject *tuple_of(const int64_t *values, int count);

PyObject *core_call(PyObject *module, PyObject *name);
PyObject *core_set(PyObject *module, PyObject *arguments);
PyObject *core_parse(PyObject *module, PyObject *arguments);
PyObject *core_structs(PyObject *module, PyObject *unused);

#endif
