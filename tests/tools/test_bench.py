"""ops-bench's reports, peers and exit statuses."""

import csv
import io
import json
import subprocess

import pytest
from run_bench import BENCH, ROOT, bench

GEMM = "gemm m=5 n=17 k=9"
CONV = "conv n=1 c=16 in=6x6 k=16 kernel=3x3 pad=1 bias=1 act=relu"

# Returns at once, and so leaves its output unwritten.
IDLE_BACKEND = """
#include <ops/ops.h>
static ops_status nothing(ops_backend_session *s, const void *args, ops_backend_plan *plan) {
    return OPS_OK;
}
const ops_backend *ops_backend_entry(void) {
    static const ops_backend idle = {sizeof idle, .prepare = nothing, .run = nothing};
    return &idle;
}
"""


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_jsonl_has_one_line_for_each_case_and_no_other():
    first, second = lines(bench("--format=jsonl", GEMM + " count=3", CONV))
    assert (first["case"], first["count"], first["verified"]) == (GEMM, 3, True)
    assert second["case"] == CONV and second["solver"].startswith("conv.")
    assert list(first["us"]) == ["ops"] and first["us"]["ops"] > 0


def test_csv_rows_match_the_header():
    rows = list(csv.DictReader(io.StringIO(bench("--format=csv", GEMM, CONV).stdout)))
    assert [row["case"] for row in rows] == [GEMM, CONV]
    assert all(row["verified"] == "1" and float(row["us"]) > 0 for row in rows)


def test_google_benchmarks_json_works_as_output_and_as_a_file(tmp_path):
    printed = json.loads(bench("--benchmark_format=json", GEMM).stdout)
    bench(f"--benchmark_out={tmp_path}/out.json", GEMM)
    for report in printed, json.loads((tmp_path / "out.json").read_text()):
        (run,) = report["benchmarks"]
        assert run["name"].startswith(GEMM) and run["ops_us"] > 0


def test_a_bad_case_gets_its_file_line_and_cause_before_anything_runs(tmp_path):
    cases = tmp_path / "cases.txt"
    cases.write_text(f"{GEMM}\n\nconv c=6 k=8 in=4 kernel=1 groups=4\n")
    result = bench(cases, status=2)
    assert f"{cases}:3: conv: groups (4) must divide" in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gemm m=1000000 n=1000000 k=1000000"], "GiB of memory"),
        (["--threads=0", GEMM], "--threads (0)"),
        (["--vs=nobody", GEMM], "no backend named nobody"),
        (["--solver=conv.winograd", CONV + " math=strict"], "conv.winograd refuses"),
        (["no-such-file.txt"], "No such file"),
        ([], "no cases"),
    ],
)
def test_bad_usage_is_explained(arguments, cause):
    assert cause in bench(*arguments, status=2).stderr


def test_a_wrong_result_is_not_timed(tmp_path):
    plugin = tmp_path / "idle.so"
    compiler = ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-o", plugin]
    subprocess.run(compiler, input=IDLE_BACKEND, text=True, check=True)
    result = bench("--format=jsonl", f"--vs={plugin}", GEMM, status=1)
    (line,) = lines(result)
    assert list(line["us"]) == ["ops"] and "85 of 85 elements are wrong" in result.stderr


def test_a_solver_can_be_forced_and_all_can_be_listed():
    (line,) = lines(bench("--format=jsonl", "--cold", "--solver=conv.direct", CONV))
    assert line["solver"] == "conv.direct"
    listing = bench("--solvers", CONV).stdout
    assert "conv.winograd:" in listing and "refuses: it takes a 1x1 filter" in listing


@pytest.mark.skipif(not list(BENCH.parents[1].glob("lib*/ops/onednn.so")), reason="no oneDNN")
def test_onednn_is_raced_in_both_layouts():
    gemm, conv = lines(bench("--format=jsonl", "--vs=onednn", GEMM, CONV))
    assert list(gemm["us"]) == list(conv["us"]) == ["ops", "onednn"]
    assert list(conv["companion_us"]) == ["onednn_blocked"]


def test_a_cblas_library_takes_gemms_and_declines_the_rest():
    peer = "cblas:libblas.so.3"  # NumPy brings it
    cases = [GEMM + " ta=1 bias=1", "gemm m=1 n=7 k=5 tb=1", "gemm m=7 n=1 k=5 batch=2", CONV]
    *gemms, conv = lines(bench("--format=jsonl", f"--vs={peer}", *cases))
    assert all(list(line["us"]) == ["ops", peer] for line in gemms)
    assert conv["unsupported"] == {peer: "BLAS has only GEMM"}
