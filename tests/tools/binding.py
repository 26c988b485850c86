"""Just enough of the C API, through ctypes, to run a case line on NumPy arrays."""

import ctypes as c
import os
from pathlib import Path

import numpy as np

BUILD = Path(os.environ.get("OPS_BUILD_DIR", "build")).resolve()
DEVICE_REFERENCE = 2
ROLE_INPUT, ROLE_OUTPUT = 0, 1
DTYPES = {1: "f4", 2: "f2", 4: "f8", 5: "i1", 6: "u1", 7: "i4", 8: "i8", 9: "?"}


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("dtype", c.c_int),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * 8),
        ("strides", c.c_int64 * 8),
    ]


class Operand(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("tensor", c.POINTER(Tensor)),
        ("role", c.c_int),
        ("is_weights", c.c_int32),
        ("same_as", c.c_int32),
        ("offset", c.c_int32),
        ("low", c.c_double),
        ("high", c.c_double),
    ]


class ContextOptions(c.Structure):
    _fields_ = [
        ("size", c.c_uint32),
        ("device", c.c_int),
        ("device_index", c.c_int32),
        ("threads", c.c_int32),
        ("stream", c.c_void_p),
        ("workspace_limit", c.c_size_t),
        ("left_zero", c.c_char * 480),
    ]


lib = c.CDLL(str(next(BUILD.glob("lib*/libops.so"))))
lib.ops_last_error.restype = c.c_char_p
lib.ops_case_args.restype = c.c_void_p
lib.ops_case_operand.restype = c.POINTER(Operand)


class Refused(Exception):
    """The library's message."""


def check(status, context=None):
    if status:
        raise Refused(lib.ops_last_error(context).decode())


def array_for(operand, rng):
    """Typical random f32 values, with the operand's strides, which must not be negative."""
    tensor = operand.tensor.contents
    dtype = np.dtype(DTYPES[tensor.dtype])
    shape, strides = tensor.shape[: tensor.rank], tensor.strides[: tensor.rank]
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    if dtype.kind == "f":
        storage = rng.uniform(operand.low, operand.high, span).astype("f4")
    else:
        storage = rng.integers(int(operand.low), int(operand.high), span, endpoint=True)
    array = np.ndarray(
        shape, dtype, storage.astype(dtype), 0, [s * dtype.itemsize for s in strides]
    )
    tensor.data = array.ctypes.data
    return array


def reference_context():
    """Searches for the options' size, which only an inline helper gives."""
    context = c.c_void_p()
    for size in range(ContextOptions.left_zero.offset, c.sizeof(ContextOptions), 8):
        options = ContextOptions(size, DEVICE_REFERENCE, 0, 1, None, 1 << 60)
        if lib.ops_context_create(c.byref(options), c.byref(context)) == 0:
            return context
    raise RuntimeError(lib.ops_last_error(None).decode())


def run_reference(line, rng):
    """Runs a line on random data. Returns its tensors by name, before and after the call."""
    case = c.c_void_p()
    check(lib.ops_case_parse(line.encode(), c.byref(case)))
    context = reference_context()
    try:
        after = {}
        while operand := lib.ops_case_operand(case, len(after)):
            after[operand.contents.name.decode()] = array_for(operand.contents, rng)
        before = {name: array.copy() for name, array in after.items()}
        check(lib.ops_run(context, c.c_void_p(lib.ops_case_args(case))), context)
        return before, after
    finally:
        lib.ops_context_destroy(context)
        lib.ops_case_destroy(case)
