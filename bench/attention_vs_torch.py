"""Times attention cases in turns with PyTorch's scaled_dot_product_attention, as JSON lines.

A ratio is PyTorch's time over libops'. Both run on the same tensors, and must agree. A line with
dir=bwd races the backward passes alone, each after its own forward pass.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from turns import Work, race

import libops

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
PEERS = {
    "cpu": {"torch": SDPBackend.FLASH_ATTENTION},
    "cuda": {"flash2": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION},
}
AGREEMENT = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
PLAIN_KEYS = {"dir", "n", "heads", "kv_heads", "seq", "kv_seq", "dim", "causal", "layout", "dtype"}


def forward_pass(t: dict[str, torch.Tensor], keys: dict[str, str]) -> Work:
    theirs = partial(scaled_dot_product_attention, t["q"], t["k"], t["v"])
    return partial(theirs, is_causal="causal" in keys, enable_gqa="kv_heads" in keys)


def backward_pass(t: dict[str, torch.Tensor], keys: dict[str, str]) -> Work:
    """Calls the fused operator's node itself, so that autograd's engine is not timed."""
    with torch.enable_grad():
        y: Any = forward_pass({name: t[name].detach().requires_grad_() for name in "qkv"}, keys)()
    return partial(y.grad_fn, t["dy"])


@torch.no_grad()
def compare(line: str, device: str, rounds: int) -> None:
    t: dict[str, torch.Tensor] = {}

    def make(operand: libops.Operand) -> torch.Tensor:
        dtype = DTYPES.get(operand.dtype)
        t[operand.name] = torch.empty_strided(
            operand.shape, operand.strides, dtype=dtype, device=device
        )
        return t[operand.name].normal_()

    call = libops.Call.from_line(line, make)
    if call is None:
        return
    operator, *words = str(call).split()
    keys = dict(word.split("=") for word in words)
    if operator != "attention" or keys.keys() - PLAIN_KEYS or keys.get("causal", "1") != "1":
        sys.exit(f"{line}: only attention without a mask, or with causal=1, is compared")

    backward = "dir" in keys
    if backward:
        forward = str(call).replace("dir=bwd", "lse=1")
        first = libops.Call.from_line(forward, lambda operand: t[operand.name])
        assert first is not None
        first.run()
    results = (t["dq"], t["dk"], t["dv"]) if backward else t["y"]
    tolerance = AGREEMENT[t["y"].dtype]
    # A gradient's errors grow with its many terms, and not with the element that they add up to.
    size = max(float(each.abs().max()) for each in results) if backward else 1
    times: dict[str, object] = {}
    for peer, backend in PEERS[device].items():
        with sdpa_kernel(backend):
            theirs = (backward_pass if backward else forward_pass)(t, keys)
            times |= race(call.run, {peer: theirs}, device, rounds)
            torch.testing.assert_close(results, theirs(), atol=tolerance * size, rtol=tolerance)
    print(json.dumps({"case": str(call), **times}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a file of case lines")
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    try:
        for line in options.cases.read_text(encoding="utf-8-sig").splitlines():
            compare(line, options.device, options.rounds)
    except (libops.Error, OSError, UnicodeError) as error:
        sys.exit(f"{options.cases}: {error}")


if __name__ == "__main__":
    main()
