/* Fills argument structs from Python values and from case lines. */
#include "core.h"

#include <string.h>

enum { LABEL_SIZE = 96 };

static void destroy_call(PyObject *capsule) {
    call *c = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    Py_XDECREF(c->kept);
    PyMem_Free(c);
}

/* The number of tensor members before `end`, or with null of all. */
static size_t tensors_before(const api_operator *op, const api_member *end) {
    size_t count = 0;
    for (const api_member *member = op->members; member->name && member != end; member++)
        count += member->type == MEMBER_TENSOR;
    return count;
}

static PyObject *new_call(const api_operator *op) {
    size_t slots = tensors_before(op, NULL);
    call *c = PyMem_Calloc(1, sizeof *c + slots * sizeof *c->slots + op->bytes);
    if (!c)
        return PyErr_NoMemory();
    c->op = op;
    c->args = c->slots + slots;
    op->write_defaults(c->args);
    c->kept = PyDict_New();
    PyObject *capsule = c->kept ? PyCapsule_New(c, CALL_CAPSULE, destroy_call) : NULL;
    if (!capsule) {
        Py_XDECREF(c->kept);
        PyMem_Free(c);
    }
    return capsule;
}

PyObject *core_call(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return NULL;
    for (const api_operator *op = api_operators; op->name; op++)
        if (strcmp(op->name, text) == 0)
            return new_call(op);
    return PyErr_Format(PyExc_ValueError, "there is no operator %R", name);
}

static const api_member *find_member(const api_operator *op, const char *name) {
    for (const api_member *member = op->members; member->name; member++)
        if (member->offset >= offsetof(ops_args, math) && strcmp(member->name, name) == 0)
            return member;
    PyErr_Format(PyExc_TypeError, "%s has no argument '%s'", op->name, name);
    return NULL;
}

static struct call_slot *slot_of(const call *c, const api_member *member) {
    return (struct call_slot *)&c->slots[tensors_before(c->op, member)];
}

static void set_pointer(call *c, const api_member *member, const void *pointer) {
    memcpy((char *)c->args + member->offset, &pointer, sizeof pointer);
}

static PyObject *names_of(const api_constant *constants) {
    PyObject *names = PyList_New(0);
    for (; names && constants && constants->name; constants++) {
        PyObject *name = PyUnicode_FromString(constants->name);
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

bool read_constant(const api_constant *constants, PyObject *name, const char *what,
                   int32_t *value) {
    for (const api_constant *constant = constants; constant->name; constant++)
        if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, constant->name) == 0) {
            *value = constant->value;
            return true;
        }
    PyObject *names = names_of(constants);
    if (names)
        PyErr_Format(PyExc_ValueError, "%s is %R; it must be one of %R", what, name, names);
    Py_XDECREF(names);
    return false;
}

static bool read_number(const api_member *member, PyObject *value, const char *what, void *to) {
    if (member->constants)
        return read_constant(member->constants, value, what, to);
    const char *rule = "a number";
    if (member->type == MEMBER_F32) {
        *(float *)to = (float)PyFloat_AsDouble(value);
    } else if (member->type == MEMBER_S64) {
        rule = "an integer of at most 64 bits";
        *(int64_t *)to = PyLong_AsLongLong(value);
    } else {
        rule = "an integer of at most 32 bits";
        long long wide = PyLong_AsLongLong(value);
        *(int32_t *)to = (int32_t)wide;
        if (wide != (int32_t)wide)
            PyErr_SetNone(PyExc_OverflowError);
    }
    if (!PyErr_Occurred())
        return true;
    PyObject *kind =
        PyErr_ExceptionMatches(PyExc_OverflowError) ? PyExc_ValueError : PyExc_TypeError;
    PyErr_Clear();
    PyErr_Format(kind, "%s is %R; it must be %s", what, value, rule);
    return false;
}

/* An array takes a sequence for its first entries. */
static bool set_numbers(call *c, const api_member *member, PyObject *value, const char *what) {
    char *to = (char *)c->args + member->offset;
    size_t size = member->type == MEMBER_S64 ? sizeof(int64_t) : sizeof(int32_t);
    size_t room = member->bytes / size;
    if (room == 1)
        return read_number(member, value, what, to);
    Py_ssize_t count = PySequence_Size(value);
    if (count < 0 || (size_t)count > room) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%s is %R; it must be a sequence of at most %zu numbers",
                     what, value, room);
        return false;
    }
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *item = PySequence_GetItem(value, i);
        ok = item && read_number(member, item, what, to + i * size);
        Py_XDECREF(item);
    }
    return ok;
}

static bool set_operand(call *c, const api_member *member, PyObject *value, const char *what) {
    const void *pointer = NULL;
    if (value != Py_None && member->type == MEMBER_TENSOR) {
        struct call_slot *slot = slot_of(c, member);
        if (!read_dlpack(value, what, slot))
            return false;
        pointer = &slot->tensor;
    } else if (value != Py_None) {
        if (!PyCapsule_IsValid(value, PACKED_CAPSULE)) {
            PyErr_Format(PyExc_TypeError, "%s is a %R; it must come from Call.pack()", what,
                         Py_TYPE(value));
            return false;
        }
        pointer = PyCapsule_GetPointer(value, PACKED_CAPSULE);
    }
    set_pointer(c, member, pointer);
    return true;
}

static bool set_member(call *c, PyObject *key, PyObject *value) {
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    const api_member *member = name ? find_member(c->op, name) : NULL;
    if (!member)
        return false;
    char what[LABEL_SIZE];
    stpcpy(stpcpy(stpcpy(what, c->op->name), ": "), member->name);
    if (member->type != MEMBER_TENSOR && member->type != MEMBER_PACKED)
        return set_numbers(c, member, value, what);
    if (set_operand(c, member, value, what) && PyDict_SetItem(c->kept, key, value) == 0)
        return true;
    set_pointer(c, member, NULL);
    return false;
}

PyObject *core_set(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *members, *key, *value;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyDict_Type, &members))
        return NULL;
    call *c = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    if (!c)
        return NULL;
    for (Py_ssize_t at = 0; PyDict_Next(members, &at, &key, &value);)
        if (!set_member(c, key, value))
            return NULL;
    Py_RETURN_NONE;
}

bool check_writable(const call *c) {
    bool any = false;
    for (size_t i = 0, slots = tensors_before(c->op, NULL); i < slots; i++)
        any |= c->slots[i].read_only;
    ops_case *described;
    /* A call that cannot be described is refused when it runs. */
    if (!any || ops_case_from_args(c->args, &described) != OPS_OK)
        return true;
    const ops_operand *operand;
    for (int i = 0; !PyErr_Occurred() && (operand = ops_case_operand(described, i)); i++) {
        const api_member *member = find_member(c->op, operand->name);
        if (member && operand->role != OPS_ROLE_INPUT && slot_of(c, member)->read_only)
            PyErr_Format(PyExc_ValueError, "%s: %s is an output, but its array is read-only",
                         c->op->name, operand->name);
    }
    ops_case_destroy(described);
    return !PyErr_Occurred();
}

PyObject *tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Appends an item that the caller just made, which is null if that failed. */
static bool append_new(PyObject *list, PyObject *item) {
    bool ok = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return ok;
}

/* Points a call at its own copies of a case's descriptors, and lists them. */
static PyObject *adopt_operands(call *c, const ops_case *parsed) {
    PyObject *operands = PyList_New(0);
    const ops_operand *operand;
    for (int i = 0; operands && (operand = ops_case_operand(parsed, i)); i++) {
        const api_member *member = find_member(c->op, operand->name);
        const ops_tensor *t = operand->tensor;
        const ops_operand *twin =
            operand->same_as < 0 ? NULL : ops_case_operand(parsed, operand->same_as);
        if (!member ||
            !append_new(operands,
                        Py_BuildValue("ssNNzdd", operand->name, ops_dtype_name(t->dtype),
                                      tuple_of(t->shape, t->rank), tuple_of(t->strides, t->rank),
                                      twin ? twin->name : NULL, operand->low, operand->high))) {
            Py_DECREF(operands);
            return NULL;
        }
        struct call_slot *slot = slot_of(c, member);
        slot->tensor = *t;
        set_pointer(c, member, &slot->tensor);
    }
    return operands;
}

PyObject *core_parse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *line;
    ops_case *parsed;
    if (!PyArg_ParseTuple(arguments, "s", &line) || !succeeded(ops_case_parse(line, &parsed), NULL))
        return NULL;
    if (!parsed)
        Py_RETURN_NONE;
    const ops_args *args = ops_case_args(parsed);
    const api_operator *op = api_operators;
    while (op->name && op->kind != args->kind)
        op++;
    PyObject *capsule =
        op->name ? new_call(op) : PyErr_Format(PyExc_ValueError, "%s: unknown operator", line);
    PyObject *result = NULL;
    if (capsule) {
        call *c = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
        memcpy(c->args, args, op->bytes);
        result = Py_BuildValue("sNN", op->name, capsule, adopt_operands(c, parsed));
    }
    ops_case_destroy(parsed);
    return result;
}

static PyObject *list_members(const api_operator *op) {
    PyObject *members = PyList_New(0);
    for (const api_member *member = op->members; members && member->name; member++)
        if (!append_new(members,
                        Py_BuildValue("snnN", member->name, (Py_ssize_t)member->offset,
                                      (Py_ssize_t)member->bytes, names_of(member->constants))))
            Py_CLEAR(members);
    return members;
}

PyObject *core_structs(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *structs = PyList_New(0);
    for (const api_operator *op = api_operators; structs && op->name; op++)
        if (!append_new(structs,
                        Py_BuildValue("snN", op->name, (Py_ssize_t)op->bytes, list_members(op))))
            Py_CLEAR(structs);
    return structs;
}
