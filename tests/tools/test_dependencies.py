"""Dependencies between the folders point one way."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SRC = ROOT / "src"
CORE = {"core", "case", "tune", "backend"}
DEVICES = {"simd", "cuda"}

# Each family of operators may use those before it. GEMM's entry picks the weight-only solvers.
FAMILIES = [{name} for name in ("act", "tensor", "quantize", "softmax", "norm")]
FAMILIES += [{"gemm", "weight_only"}, {"conv"}, {"pool"}, {"int8"}, {"attention"}]

# Copies between types, which need only the core and which any family may use.
COPIES = {SRC / "gemm/copy.h", SRC / "tensor/convert.h"}

# All that the reference takes from the operators' folders. None of it touches an element.
ARGUMENT_READERS = {
    "EPILOGUE_ARGS", "act_forward_of", "activation_of_act", "as_quantize_args",
    "data_gradient_as_conv", "dnorm_call_of", "forward_attention_of", "is_clamp", "is_row_norm",
    "norm_call_of", "parameter_like", "pool_forward_of", "statistics_of",
}  # fmt: skip


def sources(folder):
    found = [
        path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cpp", ".cu", ".cuh")
    ]
    assert found
    return found


def includes(path):
    """The project's files that one includes."""
    names = re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.M)
    near = [parent for parent in path.parents if parent.is_relative_to(ROOT)]
    places = [place / name for name in names for place in (*near, SRC, ROOT / "include")]
    return {place.resolve() for place in places if place.is_file()}


def reached(paths):
    seen, waiting = set(), set(paths)
    while waiting:
        seen |= waiting
        waiting = {header for path in waiting for header in includes(path)} - seen
    return seen


def folder_of(path):
    return path.relative_to(SRC if path.is_relative_to(SRC) else ROOT).parts[0]


def strays(folder, allowed, excused=frozenset()):
    return [
        f"{path.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
        for path in sources(folder)
        for header in includes(path) - excused
        if folder_of(header) not in {folder.name, "include", *allowed}
    ]


def code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


@pytest.mark.parametrize(
    "name", ["harness", "bench", "check", "backends", "integrations", "examples"]
)
def test_tools_and_integrations_see_only_the_public_headers(name):
    assert strays(ROOT / name, {"harness"} if name in ("bench", "check") else set()) == []


def test_the_public_headers_stand_alone():
    assert strays(ROOT / "include", set()) == []


@pytest.mark.parametrize("name", sorted(CORE))
def test_the_core_knows_no_operator(name):
    assert strays(SRC / name, CORE | {"simd"}) == []
    naming = r"\bOPS_KIND_\w+|\bops_(?!args)\w+_args\b(?<!case_args)(?<!from_args)|\b\w+_op\b"
    assert [word for path in sources(SRC / name) for word in re.findall(naming, code(path))] == []


def test_every_folder_has_its_place():
    folders = {path.name for path in SRC.iterdir() if path.is_dir()}
    assert folders == CORE.union(DEVICES, {"ref"}, *FAMILIES)


@pytest.mark.parametrize("place", range(len(FAMILIES)))
def test_a_family_uses_only_those_before_it(place):
    for name in FAMILIES[place]:
        assert strays(SRC / name, CORE.union(DEVICES, *FAMILIES[: place + 1]), COPIES) == []


def test_the_devices_know_no_operator_but_the_epilogue():
    assert strays(SRC / "simd", {"core"}) == []
    assert strays(SRC / "cuda", {"core", "act"}) == []
    assert {folder_of(path) for path in reached(COPIES) - COPIES} == {"core", "include"}


def declared(path):
    found = re.findall(r"^(?:\w+ )+\*?(\w+)\(|^#define (\w+)\(", code(path), re.M)
    return {function or macro for function, macro in found}


def test_the_reference_shares_no_arithmetic_with_the_solvers():
    own = sources(SRC / "ref")
    headers = [path for path in reached(own) if folder_of(path) not in {*CORE, "ref", "include"}]
    assert [path.name for path in headers if folder_of(path) in DEVICES] == []
    offered = {name for path in headers for name in declared(path)}
    used = {name for path in own for name in {*re.findall(r"(\w+)\(", code(path))} - declared(path)}
    assert offered & used <= ARGUMENT_READERS
    assert "norm_call_of" in offered & used
