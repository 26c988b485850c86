/* The extension module: contexts, and what can be done with a call. */
#include "core.h"

#include <ops/conv.h>
#include <ops/pool.h>

bool succeeded(ops_status status, const ops_context *context) {
    if (status == OPS_OK)
        return true;
    PyObject *errors = PyImport_ImportModule("libops._errors");
    PyObject *error = errors ? PyObject_CallMethod(errors, "from_status", "sy",
                                                   ops_status_name(status), ops_last_error(context))
                             : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    return false;
}

static void destroy_context(PyObject *capsule) {
    ops_context_destroy(PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE));
}

static void destroy_packed(PyObject *capsule) {
    ops_packed_destroy(PyCapsule_GetPointer(capsule, PACKED_CAPSULE));
}

/* Converters for PyArg_ParseTuple(). */
static int to_context(PyObject *capsule, void *to) {
    return (*(ops_context **)to = PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE)) != NULL;
}

static int to_call(PyObject *capsule, void *to) {
    return (*(call **)to = PyCapsule_GetPointer(capsule, CALL_CAPSULE)) != NULL;
}

static int to_address(PyObject *number, void *to) {
    *(void **)to = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *core_context(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ops_context_options options = ops_context_defaults();
    PyObject *name;
    int32_t device;
    if (!PyArg_ParseTuple(arguments, "Oii", &name, &options.device_index, &options.threads) ||
        !read_constant(ops_device_constants, name, "device", &device))
        return NULL;
    options.device = (ops_device)device;
    ops_context *context;
    if (!succeeded(ops_context_create(&options, &context), NULL))
        return NULL;
    PyObject *capsule = PyCapsule_New(context, CONTEXT_CAPSULE, destroy_context);
    if (!capsule)
        ops_context_destroy(context);
    return capsule;
}

static PyObject *core_query(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ops_context *context;
    call *c;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_context, &context, to_call, &c, to_address,
                          &stream))
        return NULL;
    ops_choice choice = ops_choice_defaults();
    PyThreadState *thread = PyEval_SaveThread();
    ops_set_stream(context, stream);
    ops_status status = ops_query(context, c->args, &choice);
    PyEval_RestoreThread(thread);
    if (!succeeded(status, context))
        return NULL;
    return Py_BuildValue("sn", choice.configuration, (Py_ssize_t)choice.workspace_bytes);
}

static PyObject *core_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ops_context *context;
    call *c;
    void *stream = NULL, *workspace = NULL;
    Py_ssize_t workspace_bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&|O&O&n", to_context, &context, to_call, &c, to_address,
                          &stream, to_address, &workspace, &workspace_bytes) ||
        !check_writable(c))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ops_set_stream(context, stream);
    ops_set_workspace(context, workspace, workspace_bytes);
    ops_status status = ops_run(context, c->args);
    ops_set_workspace(context, NULL, 0);
    PyEval_RestoreThread(thread);
    if (!succeeded(status, context))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *core_pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ops_context *context;
    call *c;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_context, &context, to_call, &c, to_address,
                          &stream))
        return NULL;
    ops_packed *packed;
    PyThreadState *thread = PyEval_SaveThread();
    ops_set_stream(context, stream);
    ops_status status = ops_pack(context, c->args, &packed);
    PyEval_RestoreThread(thread);
    if (!succeeded(status, context))
        return NULL;
    PyObject *capsule = PyCapsule_New(packed, PACKED_CAPSULE, destroy_packed);
    if (!capsule)
        ops_packed_destroy(packed);
    return capsule;
}

static PyObject *core_output_shape(PyObject *Py_UNUSED(module), PyObject *capsule) {
    call *c;
    if (!to_call(capsule, &c))
        return NULL;
    if (c->op->kind != OPS_KIND_CONV && c->op->kind != OPS_KIND_POOL)
        return PyErr_Format(PyExc_ValueError,
                            "%s: only conv and pool work out their output's shape", c->op->name);
    ops_tensor y;
    ops_status status =
        c->op->kind == OPS_KIND_CONV ? ops_conv_output(c->args, &y) : ops_pool_output(c->args, &y);
    return succeeded(status, NULL) ? tuple_of(y.shape, y.rank) : NULL;
}

static PyObject *core_line(PyObject *Py_UNUSED(module), PyObject *capsule) {
    call *c;
    char line[OPS_LINE_SIZE];
    if (!to_call(capsule, &c) || !succeeded(ops_format(c->args, line), NULL))
        return NULL;
    return PyUnicode_FromString(line);
}

static PyObject *core_version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyUnicode_FromString(ops_version());
}

static PyMethodDef methods[] = {
    {"version", core_version, METH_NOARGS},
    {"structs", core_structs, METH_NOARGS},
    {"context", core_context, METH_VARARGS},
    {"call", core_call, METH_O},
    {"parse", core_parse, METH_VARARGS},
    {"set", core_set, METH_VARARGS},
    {"line", core_line, METH_O},
    {"output_shape", core_output_shape, METH_O},
    {"query", core_query, METH_VARARGS},
    {"run", core_run, METH_VARARGS},
    {"pack", core_pack, METH_VARARGS},
    {0},
};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "libops._core", .m_methods = methods};
    return PyModuleDef_Init(&definition);
}
