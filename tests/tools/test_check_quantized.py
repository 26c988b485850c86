"""ops-check on quantized products, with NumPy as the backend that the reference must agree with."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from run_check import CHECK, check, rows

BUILD = Path(CHECK).parents[1]
REQUANTIZED = "scale=1 bias=1 y_scale=1 y_zero_point=1 act=relu"


def centred(t, name):
    return t[name].astype("i8") - t.get(name + "_zero_point", np.int8(0)).astype("i8")


def requantized(t, sums, scale, dtype):
    real = sums * scale
    if "residual" in t:
        real = real + t["residual_scale"] * centred(t, "residual")
    whole = np.rint(np.maximum(real, 0) / t["y_scale"]) + t["y_zero_point"]
    return np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def integer_product(t):
    return (centred(t, "a") @ centred(t, "b")).astype("i4")


def requantized_product(t):
    scale = t["a_scale"].astype("f8") * t["scale"]
    return requantized(t, integer_product(t) + t["bias"], scale, "u1")


def requantized_convolution(t):
    windows = sliding_window_view(np.pad(centred(t, "x"), [(0, 0), (0, 0), (1, 1)]), 3, axis=2)
    w = t["w"].astype("i8") - t["w_zero_point"][:, None, None]
    sums = np.einsum("ncot,kct->nko", windows, w) + t["bias"][:, None]
    return requantized(t, sums, t["x_scale"].astype("f8") * t["scale"][:, None], "i1")


def weight_only_product(t):
    group = np.arange(len(t["b"])) // 16
    weights = (t["b"].astype("f8") - t["b_zero_point"][group]) * t["group_scale"][group]
    return (t["a"] @ weights).astype("f4")


def fp8_product(t):
    return (t["a"].astype("f8") @ t["b"] * t["a_scale"] * t["scale"]).astype("f4")


FORMS = [
    ("gemm m=5 n=7 k=40 dtype=u8 a_zero_point=row b_zero_point=1 output=s32", integer_product),
    (
        f"gemm m=5 n=7 k=40 dtype=u8 a_scale=row a_zero_point=1 output=u8 {REQUANTIZED} "
        "residual=1 residual_scale=1 residual_zero_point=1",
        requantized_product,
    ),
    (
        "conv n=2 c=4 k=5 in=9 kernel=3 pad=1 dtype=s8 x_scale=1 x_zero_point=1 w_zero_point=1 "
        f"output=s8 {REQUANTIZED}",
        requantized_convolution,
    ),
    ("gemm m=3 n=7 k=41 tb=1 weights=u4 group_size=16 b_zero_point=1", weight_only_product),
    ("gemm m=3 n=7 k=41 weights=s4 group_size=16 b_zero_point=1", weight_only_product),
    ("gemm m=5 n=7 k=40 dtype=e4m3 a_scale=row scale=1", fp8_product),
]


@pytest.mark.parametrize(("case", "solve"), FORMS)
def test_numpy_passes_and_one_wrong_element_fails(case, solve, tmp_path):
    assert check("gen", case, tmp_path, "--data", "random,extreme").returncode == 0
    for folder in tmp_path.iterdir():
        y = solve({file.stem: np.load(file) for file in folder.glob("*.npy")})
        np.save(folder / "y.npy", y)
    assert len(rows("verify", tmp_path, status=0)) == 2

    y.flat[-1] += 0.01 if y.dtype.kind == "f" else -2 if y.flat[-1] > 9 else 2
    np.save(folder / "y.npy", y)
    assert sorted(row["verdict"] for row in rows("verify", tmp_path, status=1)) == ["fail", "pass"]


@pytest.mark.parametrize(
    "case", ["gemm m=9 n=17 k=64 dtype=u8 output=s32", "conv c=32 k=16 in=6x6 kernel=3 dtype=u8"]
)
def test_onednn_is_seen_to_saturate_on_avx2(case):
    if not any(BUILD.glob("lib*/ops/*onednn*")):
        pytest.skip("oneDNN's backend was not built")
    without_vnni = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    row = json.loads(
        check("--backend", "onednn", "--format", "jsonl", case, env=without_vnni).stdout
    )
    assert (row["verdict"], row["data"]) == ("fail", "extreme")
    assert "saturate" in row["message"]
    assert [row["verdict"] for row in rows(case, status=0)] == ["pass"]
