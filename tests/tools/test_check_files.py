"""ops-check gen and verify, with NumPy as the backend that runs elsewhere."""

import json
import shutil

import numpy as np
import pytest
from run_check import check, rows

GEMM = "gemm m=5 n=7 k=40 tb=1"


def generate(case, folder, *more):
    done = check("gen", case, folder, *more)
    assert done.returncode == 0, done.stderr
    return sorted(folder.iterdir())


def product(folder):
    with np.errstate(invalid="ignore"):
        return np.einsum("ik,kj", np.load(folder / "a.npy"), np.load(folder / "b.npy"))


@pytest.fixture
def solved(tmp_path):
    for folder in generate(GEMM, tmp_path / "new" / "gemm"):
        np.save(folder / "y.npy", product(folder))
    return tmp_path / "new" / "gemm"


def test_right_results_pass_in_every_set(solved):
    assert [row["verdict"] for row in rows("verify", solved, status=0)] == ["pass"] * 6
    assert len(rows("verify", solved / "nan", status=0)) == 1


def test_the_manifest_describes_the_files(solved):
    manifest = json.loads((solved / "random" / "manifest.json").read_text())
    assert manifest["case"] == GEMM
    for entry in (manifest["inputs"] | manifest["outputs"]).values():
        array = np.load(solved / "random" / entry["file"])
        assert (list(array.shape), array.dtype.name) == (entry["shape"], entry["numpy_dtype"])
    assert manifest["inputs"]["b"]["shape"] == [40, 7]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_form_that_numpy_writes_is_read(solved, version, byte_order, order):
    y = product(solved / "random").astype(f"{byte_order}f4", order=order)
    with open(solved / "random" / "y.npy", "wb") as file:
        np.lib.format.write_array(file, y, version)
    assert rows("verify", solved, status=0)


def save(change):
    return lambda path: np.save(path, change(np.load(path)))


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (save(lambda y: y.T), "y.npy: its shape (7, 5) must be (5, 7)"),
        (save(lambda y: y[..., None]), "its shape (5, 7, 1) must be (5, 7)"),
        (save(lambda y: y.astype("f8")), "its type (float64) must be float32"),
        (save(lambda y: y.astype([("re", "f4")])), "not records"),
        (save(lambda y: y + (np.arange(7) == 6).astype("f4")), "5 of 35 elements are wrong"),
        (lambda path: path.unlink(), "y.npy: the file is missing"),
        (rewrite(lambda data: data[:-5]), "cut short, within its data, after 33 of 35"),
        (rewrite(lambda data: data[:40]), "cut short, within its header"),
        (rewrite(lambda data: b""), "cut short, within its header"),
        (rewrite(lambda data: data + b"\0"), "more bytes than its shape"),
        (rewrite(lambda data: b"1.0 2.0 3.0\n"), "not a .npy file"),
        (rewrite(lambda data: b"PK\3\4" + data), "zip archive"),
        (rewrite(lambda data: data[:6] + b"\x09" + data[7:]), "version (9)"),
        (rewrite(lambda data: data.replace(b"shape", b"sizes")), "header is damaged"),
    ],
)
def test_a_bad_result_is_named_and_the_others_are_judged(solved, damage, words):
    damage(solved / "random" / "y.npy")
    first, *others = rows("verify", solved, status=1)
    assert words in first["message"]
    assert {row["verdict"] for row in others} == {"pass"}


def to_bf16(values):
    bits = values.astype("f4").view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


def test_rounded_inputs_are_named_and_pass_only_if_declared(tmp_path):
    for folder in generate(GEMM, tmp_path, "--data", "random,integers,short"):
        a, b = (to_bf16(np.load(folder / name)) for name in ("a.npy", "b.npy"))
        np.save(folder / "y.npy", a @ b)
    found = rows("verify", tmp_path, status=1)
    assert [row["verdict"] for row in found] == ["fail", "pass", "pass"]
    assert found[0]["appears"] == "inputs of 8 bits"
    assert rows("verify", tmp_path, "--input-bits", 8, status=0)


def test_bfloat16_is_read_as_floats_or_as_bits(tmp_path):
    (folder,) = generate(GEMM + " dtype=bf16", tmp_path, "--data", "random")
    y = product(folder)
    for good in (to_bf16(y), (to_bf16(y).view("u4") >> 16).astype("u2")):
        np.save(folder / "y.npy", good)
        assert rows("verify", tmp_path, status=0)
    np.save(folder / "y.npy", y)
    assert "no bfloat16 value" in rows("verify", tmp_path, status=1)[0]["message"]


def test_an_output_that_is_read_has_a_file_of_its_own(tmp_path):
    (folder,) = generate(GEMM + " beta=2", tmp_path, "--data", "random")
    np.save(folder / "y.npy", product(folder) + 2 * np.load(folder / "y.initial.npy"))
    assert rows("verify", tmp_path, status=0)


def test_the_expected_results_of_random_cases_pass(tmp_path):
    for number, case in enumerate(check("--list", "--random", 60).stdout.splitlines()):
        for folder in generate(case, tmp_path / str(number), "--data", "random,nan"):
            for expected in folder.glob("*.expected.npy"):
                shutil.copy(expected, str(expected).replace(".expected", ""))
        assert rows("verify", tmp_path / str(number), status=0)


def test_a_manifest_survives_an_editor(solved):
    path = solved / "random" / "manifest.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert rows("verify", solved, status=0)
    path.write_text(path.read_text("utf-8-sig"), encoding="utf-16")
    assert "is not the UTF-8 JSON" in rows("verify", solved, status=2)[0]["message"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": "Random"}, "manifest.json: data (Random) must name a data set"),
        ({"case": "gemm m=1"}, "manifest.json: gemm: the key n is required"),
        ({"case": ""}, "manifest.json: it has no case"),
    ],
)
def test_a_changed_manifest_is_named(solved, change, words):
    path = solved / "random" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert words in rows("verify", solved, status=2)[0]["message"]


def test_gen_never_overwrites_results(solved):
    done = check("gen", "gemm m=1 n=1 k=1", solved)
    assert (done.returncode, "already holds" in done.stderr) == (2, True)
    assert rows("verify", solved, status=0)


def test_a_folder_without_sets_is_bad_usage(tmp_path):
    for arguments in (
        ["verify", tmp_path],
        ["verify", tmp_path / "absent"],
        ["verify"],
        ["gen", GEMM],
    ):
        assert check(*arguments).returncode == 2


@pytest.mark.parametrize(("math", "status"), [("default", 0), ("strict", 1)])
def test_an_approximate_function_passes_only_if_declared_and_allowed(tmp_path, math, status):
    (folder,) = generate(f"act fn=log shape=500 math={math}", tmp_path, "--data", "random")
    y = np.round(np.log(np.load(folder / "x.npy")) * 2**16) / 2**16
    np.save(folder / "y.npy", y.astype("f4"))
    assert rows("verify", tmp_path, status=1)
    assert "are wrong" in rows("verify", tmp_path, "--function-bits", 20, status=1)[0]["message"]
    assert rows("verify", tmp_path, "--function-bits", 16, status=status)


def test_an_unfused_epilogue_passes_only_if_declared(tmp_path):
    case = "gemm m=50 n=40 k=7 bias=1 residual=1 dtype=f16"
    for folder in generate(case, tmp_path, "--data", "random,integers,short"):
        a, b, bias, residual = (
            np.load(folder / f"{n}.npy") for n in ("a", "b", "bias", "residual")
        )
        np.save(folder / "y.npy", (a.astype("f4") @ b).astype("f2") + residual + bias)
    assert "are wrong" in rows("verify", tmp_path, status=1)[0]["message"]
    assert rows("verify", tmp_path, "--input-bits", 11, status=0)
