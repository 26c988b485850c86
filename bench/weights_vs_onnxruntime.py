"""Times weight-only GEMM cases in turns with each other and with ONNX Runtime, as JSON lines.

Neighbouring cases of one size race together, and `speedup` is the first one's time over each
one's. 4-bit cases also race MatMulNBits with f32 arithmetic, on the same tensors: `ratio` is its
time over libops'. With few rows, a turn goes through several copies of the weights.
"""

# These need not be installed where the types are checked.
# mypy: disable-error-code="import-not-found"

import argparse
import ctypes as c
import itertools
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

TURN_BYTES = 200 << 20
MOST_COPIES = 64
PAUSE_SECONDS = 0.02  # until the last turn's threads have stopped spinning
AGREEMENT = 1e-5
F32_ARITHMETIC = 1  # MatMulNBits' accuracy_level

Turn = Callable[[], object]


class Tensor(c.Structure):
    _fields_ = (("data", c.c_void_p), ("dtype", c.c_int))


class Operand(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", c.POINTER(Tensor)))


class Library:
    def __init__(self, path: Path) -> None:
        self.api = c.CDLL(str(path))
        self.api.ops_last_error.restype = self.api.ops_dtype_name.restype = c.c_char_p
        self.api.ops_case_args.restype = c.c_void_p
        self.api.ops_case_operand.restype = c.POINTER(Operand)
        self.api.ops_tensor_bytes.restype = c.c_size_t
        self.context = c.c_void_p()
        self.check(self.api.ops_context_create(None, c.byref(self.context)), None)

    def check(self, status: int, context: c.c_void_p | None) -> None:
        if status:
            sys.exit(self.api.ops_last_error(context).decode())

    def canonical(self, line: str) -> str:
        """Empty for a comment."""
        case, text = c.c_void_p(), c.create_string_buffer(4096)
        self.check(self.api.ops_case_parse(line.encode(), c.byref(case)), None)
        if case:
            self.api.ops_case_format(case, text)
        self.api.ops_case_destroy(case)
        return text.value.decode()


def random_bytes(dtype: str, count: int) -> Any:
    rng = np.random.default_rng()
    if dtype == "f32":
        return (rng.random(count // 4, np.float32) - 0.5).view(np.uint8)
    data = np.frombuffer(bytearray(rng.bytes(count)), np.uint8)
    if dtype in ("f16", "bf16"):
        data[1::2] = data[1::2] & 0x83 | 0x3C  # normal numbers, near 1
    return data


def keys_of(line: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in line.split()[1:])


class Case:
    """A line with random tensors, and packed copies of its weights."""

    def __init__(self, ops: Library, line: str) -> None:
        self.ops, self.line, self.handle = ops, line, c.c_void_p()
        api = ops.api
        ops.check(api.ops_case_parse(line.encode(), c.byref(self.handle)), None)
        if not line.startswith("gemm ") or not api.ops_case_wants_packing(self.handle):
            sys.exit(f"{line}: a case must be a gemm with packed=1")
        self.args = c.c_void_p(api.ops_case_args(self.handle))
        self.tensors: dict[str, Any] = {}
        while operand := api.ops_case_operand(self.handle, len(self.tensors)):
            tensor = operand.contents.tensor
            dtype = api.ops_dtype_name(tensor.contents.dtype).decode()
            data = random_bytes(dtype, api.ops_tensor_bytes(tensor, None))
            tensor.contents.data = data.ctypes.data
            self.tensors[operand.contents.name.decode()] = data
        work = self.tensors["b"].size * int(keys_of(line)["m"])
        count = min(math.ceil(TURN_BYTES / max(work, 1)), MOST_COPIES)
        self.copies = [c.c_void_p() for _ in range(count)]
        for packed in self.copies:
            ops.check(api.ops_pack(ops.context, self.args, c.byref(packed)), ops.context)

    def __call__(self) -> None:
        for packed in self.copies:
            self.ops.api.ops_case_set_packed(self.handle, packed)
            self.ops.check(self.ops.api.ops_run(self.ops.context, self.args), self.ops.context)

    def close(self) -> None:
        for packed in self.copies:
            self.ops.api.ops_packed_destroy(packed)
        self.ops.api.ops_case_destroy(self.handle)


def suits_onnxruntime(line: str) -> bool:
    keys = keys_of(line)
    known = {"m", "n", "k", "tb", "packed", "weights", "group_size", "b_zero_point"}
    return (
        keys.keys() <= known
        and keys.get("weights") in ("s4", "u4")
        and (keys["weights"] == "u4") == ("b_zero_point" in keys)
        and keys.get("tb") == "1"
        and keys.get("group_size") in ("16", "32", "64", "128", "256")
        and int(keys["k"]) % (2 * int(keys["group_size"])) == 0
    )


def model_of(case: Case) -> bytes:
    """One MatMulNBits for each copy. Its weights are unsigned, with a default zero point of 8."""
    keys, t = keys_of(case.line), case.tensors
    n, k, group = int(keys["n"]), int(keys["k"]), int(keys["group_size"])
    b = t["b"] ^ (0x88 if keys["weights"] == "s4" else 0)
    constants = {"b": b.reshape(n, -1, group // 2), "scales": t["group_scale"].view(np.float32)}
    if "b_zero_point" in t:
        constants["zeros"] = t["b_zero_point"]
    settings = {"N": n, "K": k, "bits": 4, "block_size": group, "accuracy_level": F32_ARITHMETIC}
    nodes, initializers, outputs = [], [], []
    for i in range(len(case.copies)):
        own = [onnx.numpy_helper.from_array(v, f"{name}{i}") for name, v in constants.items()]
        inputs = ["a", *(tensor.name for tensor in own)]
        nodes.append(
            onnx.helper.make_node(
                "MatMulNBits", inputs, [f"y{i}"], domain="com.microsoft", **settings
            )
        )
        initializers += own
        outputs.append(onnx.helper.make_tensor_value_info(f"y{i}", onnx.TensorProto.FLOAT, None))
    a = onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [int(keys["m"]), k])
    graph = onnx.helper.make_graph(nodes, "weights", [a], outputs, initializers)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return bytes(model.SerializeToString())


def onnxruntime_turn(case: Case) -> Turn:
    options = ort.SessionOptions()
    options.intra_op_num_threads = case.ops.api.ops_context_threads(case.ops.context)
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model_of(case), options, ["CPUExecutionProvider"])
    feed = {"a": case.tensors["a"].view(np.float32).reshape(session.get_inputs()[0].shape)}
    case()
    ours, theirs = case.tensors["y"].view(np.float32), session.run(None, feed)[0].ravel()
    if not np.abs(ours - theirs).max() <= AGREEMENT * np.abs(theirs).max():
        sys.exit(f"{case.line}: the results differ")
    return lambda: session.run(None, feed)


def median_ratio(slower: list[float], faster: list[float]) -> float:
    return round(statistics.median(a / b for a, b in zip(slower, faster, strict=True)), 3)


def race(cases: list[Case], rounds: int) -> None:
    turns: dict[tuple[Case, str], Turn] = {(case, "ops"): case for case in cases}
    for case in cases:
        if suits_onnxruntime(case.line):
            turns[case, "onnxruntime"] = onnxruntime_turn(case)
    times: dict[tuple[Case, str], list[float]] = {key: [] for key in turns}
    for _ in range(rounds):
        for key in random.sample(list(turns), len(turns)):
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            turns[key]()
            times[key].append((time.perf_counter() - start) / len(key[0].copies))
    for case in cases:
        own = times[case, "ops"]
        us = {name: statistics.median(t) * 1e6 for (of, name), t in times.items() if of is case}
        result = {
            "case": case.line,
            "us": {name: round(value, 1) for name, value in us.items()},
            "speedup": median_ratio(times[cases[0], "ops"], own),
        }
        if "onnxruntime" in us:
            result["ratio"] = median_ratio(times[case, "onnxruntime"], own)
        print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libops.so")
    parser.add_argument("cases", type=Path, help="a file of case lines")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    ops = Library(options.library.resolve())
    lines = map(ops.canonical, options.cases.read_text(encoding="utf-8-sig").splitlines())
    for _, alike in itertools.groupby(filter(None, lines), lambda line: line.split()[1:4]):
        cases = [Case(ops, line) for line in alike]
        race(cases, options.rounds)
        for case in cases:
            case.close()


if __name__ == "__main__":
    main()
