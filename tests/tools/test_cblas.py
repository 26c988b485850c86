"""libops_cblas.so, under netlib's testers, under NumPy, and called directly."""

import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from run_bench import BENCH

LIBRARY = next(BENCH.parents[1].glob("lib*/libops_cblas.so")).resolve()
NETLIB = next((path.parent for path in Path("/usr/lib").glob("*/blas/xblat3s")), None)
ROW_MAJOR, COLUMN_MAJOR, NO_TRANS, TRANS = 101, 102, 111, 112


def preloaded(command, folder, text=""):
    """The program's output, and the calls that reached libops."""
    log = folder / "calls.log"
    environment = {"LD_PRELOAD": str(LIBRARY), "OPS_LOG": str(log), "OMP_WAIT_POLICY": "passive"}
    if NETLIB:
        environment["LD_LIBRARY_PATH"] = str(NETLIB)
    result = subprocess.run(
        command,
        input=text,
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout, log.read_text() if log.exists() else ""


@pytest.mark.skipif(NETLIB is None, reason="needs Debian's libblas-test")
@pytest.mark.parametrize(
    ("tester", "settings", "routine", "layouts"),
    [
        ("xblat2s", "sblat2.in", "SGEMV", 1),
        ("xblat3s", "sblat3.in", "SGEMM", 1),
        ("xscblat2", "sin2", "cblas_sgemv", 2),
        ("xscblat3", "sin3", "cblas_sgemm", 2),
    ],
)
def test_netlibs_tester_passes(tester, settings, routine, layouts, tmp_path):
    others = rf"^(?!{routine})(\w+ +)T(?= PUT F)"
    only_ours = re.sub(others, r"\1F", (NETLIB / settings).read_text(), flags=re.MULTILINE)
    report, calls = preloaded([NETLIB / tester], tmp_path, only_ours)
    report += "".join(path.read_text() for path in tmp_path.glob("*.out"))
    assert re.search(rf"{routine} +PASSED THE TESTS OF ERROR-EXITS", report), report
    assert len(re.findall(rf"{routine} +PASSED THE .*COMPUTATIONAL", report)) == layouts, report
    assert "***" not in report
    assert calls.count("gemm ") > 1000


@pytest.mark.skipif(not np.__file__.startswith("/usr/lib"), reason="needs the system's NumPy")
def test_numpy_multiplies_with_it(tmp_path):
    program = """if True:
        import numpy as np
        a, b = (np.random.default_rng(0).integers(-9, 9, shape) for shape in ((37, 51), (51, 43)))
        for left, right in (a, b), (b.T, a.T), (a[:, 3:], b[3:, :20]), (a, b[:, 0]), (a[0], b):
            assert (left.astype("f4") @ right.astype("f4") == left @ right).all()
    """
    _, calls = preloaded([sys.executable, "-c", program], tmp_path)
    assert calls.count("gemm ") == 5
    assert "m=37 n=43 k=51" in calls


def call(name, *arguments):
    def converted(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_float(value) if isinstance(value, float) else value

    getattr(ctypes.CDLL(LIBRARY), name)(*map(converted, arguments))


def gemm(a, b, c, alpha=1.0, beta=0.0):
    (m, n), k = c.shape, len(b)
    call("cblas_sgemm", ROW_MAJOR, NO_TRANS, NO_TRANS, m, n, k, alpha, a, k, b, n, beta, c, n)
    return c


def test_threads_that_come_and_go_get_their_own_results():
    def is_right(seed):
        rng = np.random.default_rng(seed)
        m, n, k = map(int, rng.integers(1, 150, 3))
        a, b = rng.integers(-9, 9, (m, k)), rng.integers(-9, 9, (k, n))
        return (gemm(a.astype("f4"), b.astype("f4"), np.full((m, n), np.nan, "f4")) == a @ b).all()

    for wave in range(3):
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(is_right, range(40 * wave, 40 * wave + 40)))


def test_a_zero_alpha_ignores_the_factors_even_if_they_are_the_output():
    c = np.array([[1, 2], [3, np.inf]], "f4")
    assert gemm(c, c, c, alpha=0.0, beta=2.0).tolist() == [[2, 4], [6, np.inf]]


def test_blocks_of_one_matrix_multiply_as_in_a_factorization():
    whole = np.arange(36, dtype="f4").reshape(6, 6)
    expected = whole.copy()
    expected[2:, 2:] -= whole[2:, :2] @ whole[:2, 2:]
    blocks = whole[2:, :2], 6, whole[:2, 2:], 6, 1.0, whole[2:, 2:], 6
    call("cblas_sgemm", ROW_MAJOR, NO_TRANS, NO_TRANS, 4, 4, 2, -1.0, *blocks)
    assert (whole == expected).all()


def test_without_a_handler_a_bad_argument_is_named_and_nothing_is_written(capfd):
    a, y = np.ones((2, 2), "f4"), np.full((2, 2), 7, "f4")
    call("cblas_sgemv", ROW_MAJOR, TRANS, 2, -1, 1.0, a, 2, a, 1, 0.0, y, 1)
    call("cblas_sgemm", COLUMN_MAJOR, NO_TRANS, NO_TRANS, 2, 2, 2, 1.0, a, 1, a, 2, 0.0, y, 2)
    gemm(a, y, y)
    assert capfd.readouterr().err.splitlines() == [
        "Parameter 4 to routine cblas_sgemv was incorrect",
        "Parameter 9 to routine cblas_sgemm was incorrect",
        "Parameter 13 to routine cblas_sgemm was incorrect",
    ]
    assert (y == 7).all()


def test_it_exports_only_its_four_routines():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", LIBRARY], text=True)
    assert sorted(symbols.split()) == ["cblas_sgemm", "cblas_sgemv", "sgemm_", "sgemv_"]
