"""Times attention cases in turns with PyTorch's scaled_dot_product_attention, as JSON lines.

A ratio is PyTorch's time over libops'. Both run on the same tensors, and must agree.
"""

# PyTorch need not be installed where the types are checked.
# mypy: disable-error-code="import-not-found"

import argparse
import ctypes as c
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

DEVICES = ["cpu", "cuda"]
DTYPES = {1: torch.float32, 2: torch.float16, 3: torch.bfloat16}
PEERS = {
    "cpu": {"torch": SDPBackend.FLASH_ATTENTION},
    "cuda": {"flash2": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION},
}
TURN_SECONDS = 0.01
AGREEMENT = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("dtype", c.c_int),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * 8),
        ("strides", c.c_int64 * 8),
    )


class Operand(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", c.POINTER(Tensor)))


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("device", c.c_int),
        ("device_index", c.c_int32),
        ("threads", c.c_int32),
        ("stream", c.c_void_p),
        ("workspace_limit", c.c_size_t),
        ("left_null", c.c_void_p * 14),
    )


class Library:
    def __init__(self, path: Path, device: str) -> None:
        self.api = c.CDLL(str(path))
        self.api.ops_last_error.restype = c.c_char_p
        self.api.ops_case_args.restype = c.c_void_p
        self.api.ops_case_operand.restype = c.POINTER(Operand)
        self.device = device
        self.context = c.c_void_p()
        options = Options(
            c.sizeof(Options),
            DEVICES.index(device),
            0,
            torch.get_num_threads(),
            None,
            sys.maxsize,
        )
        self.check(self.api.ops_context_create(c.byref(options), c.byref(self.context)), None)

    def check(self, status: int, context: c.c_void_p | None) -> None:
        if status:
            sys.exit(self.api.ops_last_error(context).decode())

    def parse(self, line: str) -> c.c_void_p:
        case = c.c_void_p()
        self.check(self.api.ops_case_parse(line.encode(), c.byref(case)), None)
        return case

    def canonical(self, case: c.c_void_p) -> str:
        line = c.create_string_buffer(4096)
        self.api.ops_case_format(case, line)
        return line.value.decode()

    def bind(self, case: c.c_void_p) -> dict[str, torch.Tensor]:
        """Gives each operand a tensor of random values."""
        tensors: dict[str, torch.Tensor] = {}
        while operand := self.api.ops_case_operand(case, len(tensors)):
            t = operand.contents.tensor.contents
            made = torch.empty_strided(
                t.shape[: t.rank],
                t.strides[: t.rank],
                dtype=DTYPES[t.dtype],
                device=self.device,
            )
            tensors[operand.contents.name.decode()] = made.normal_()
            t.data = made.data_ptr()
        return tensors

    def run(self, case: c.c_void_p) -> None:
        args = c.c_void_p(self.api.ops_case_args(case))
        self.check(self.api.ops_run(self.context, args), self.context)


def seconds_of(call: Callable[[], object], calls: int, device: str) -> float:
    """One call goes first, to warm the caches and to keep a GPU busy while the rest are queued."""
    call()
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def race(ops: Library, case: c.c_void_p, rounds: int) -> dict[str, object]:
    line = ops.canonical(case)
    keys = dict(word.split("=") for word in line.split()[1:])
    plain = {
        "n",
        "heads",
        "kv_heads",
        "seq",
        "kv_seq",
        "dim",
        "causal",
        "layout",
        "dtype",
    }
    if not line.startswith("attention") or keys.keys() - plain or keys.get("causal", "1") != "1":
        sys.exit(f"{line}: only attention without a mask, or with causal=1, is compared")
    t = ops.bind(case)
    own = partial(ops.run, case)
    theirs = partial(scaled_dot_product_attention, t["q"], t["k"], t["v"])
    theirs = partial(theirs, is_causal="causal" in keys, enable_gqa="kv_heads" in keys)
    calls = max(1, round(TURN_SECONDS / seconds_of(own, 1, ops.device)))

    times: list[float] = []
    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS[ops.device]}
    for _ in range(rounds):
        for peer, backend in PEERS[ops.device].items():
            with sdpa_kernel(backend):
                times.append(seconds_of(own, calls, ops.device))
                ratios[peer].append(seconds_of(theirs, calls, ops.device) / times[-1])
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        tolerance = AGREEMENT[t["y"].dtype]
        torch.testing.assert_close(t["y"], theirs(), atol=tolerance, rtol=tolerance)
    medians = {peer: round(statistics.median(each), 3) for peer, each in ratios.items()}
    return {
        "case": line,
        "microseconds": round(statistics.median(times) * 1e6, 1),
        **medians,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libops.so")
    parser.add_argument("cases", type=Path, help="a file of case lines")
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    ops = Library(options.library.resolve(), options.device)
    for line in options.cases.read_text(encoding="utf-8-sig").splitlines():
        if case := ops.parse(line):
            print(json.dumps(race(ops, case, options.rounds)), flush=True)
            ops.api.ops_case_destroy(case)


if __name__ == "__main__":
    main()
