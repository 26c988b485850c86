"""ops-check passes what is right, and catches and explains each deliberately wrong backend."""

import json
import os
import re
import subprocess
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest
from run_check import CHECK, check, rows

GEMM = "gemm m=20 n=33 k=301"
LONG_SUM = "gemm m=12 n=12 k=100000"


def judge(fault, case, *more, status=1):
    (row,) = rows("--backend", f"wrong:{fault}", case, *more, status=status)
    return row


@pytest.mark.parametrize(
    ("fault", "case", "data", "words"),
    [
        ("tail", GEMM, "random", "elements are wrong"),
        ("pad", "conv c=3 k=4 in=8x8 kernel=3 pad=1", "random", "elements are wrong"),
        ("f16_sums", GEMM + " dtype=f16", "random", "elements are wrong"),
        ("truncated_sums", GEMM, "random", "each element is within its bound"),
        ("truncated_output", GEMM + " dtype=bf16", "random", "elements are wrong"),
        ("one_bad", "gemm m=1000 n=1000 k=4", "random", "1 of 1000000 elements are wrong"),
        ("unwritten", GEMM, "random", "never written"),
        ("reads_output", GEMM, "random", "poison"),
        ("overrun", GEMM, "random", "past the end of y"),
        ("underrun", GEMM, "random", "before the start of y"),
        ("gaps", GEMM + " y.strides=40x1", "random", "between the elements of y"),
        ("clobbered_input", GEMM, "random", "the input a was changed"),
        ("gelu", "act fn=gelu shape=100", "random", "elements are wrong"),
        ("gelu", "gemm m=9 n=9 k=9 act=gelu_tanh", "random", "elements are wrong"),
        ("lost_nan", GEMM + " act=relu", "nan", "a NaN is lost"),
        ("batch_order", GEMM + " reproducible=1", "random", "not reproducible"),
        ("rounding_mode", GEMM, "random", "floating-point control bits"),
    ],
)
def test_a_fault_is_caught_and_its_absence_passes(fault, case, data, words):
    row = judge(fault, case, "--shrink", 0)
    assert (row["verdict"], row["data"]) == ("fail", data)
    assert words in row["message"]
    assert judge("none", case, "--data", data, status=0)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("fault", "appears"),
    [
        ("tf32", "inputs of 11 bits"),
        ("bf16", "inputs of 8 bits"),
        ("f16_sums", "sums of about 11 bits"),
    ],
)
def test_lower_precision_is_named_and_passes_only_if_declared(fault, appears):
    assert judge(fault, GEMM)["appears"] == appears
    assert judge(f"{fault},declared", GEMM, status=0)["appears"] == appears


def test_small_integers_alone_would_miss_bf16_inputs():
    assert judge("bf16", GEMM, "--data", "integers", status=0)["verdict"] == "pass"


def test_statistics_catch_tf32_in_a_sum_too_long_for_the_bound():
    row = judge("tf32", LONG_SUM, "--shrink", 0)
    assert row["measures"]["failed"] == 0
    assert row["measures"]["rms"] > 5


def test_a_fault_in_a_few_elements_is_not_taken_for_a_precision():
    row = judge("last_column", GEMM)
    assert (row["where"], row["appears"]) == ("last column only", None)


def test_every_operator_is_held_to_more_than_bf16():
    found = rows(
        "--backend",
        "wrong:bf16_output",
        "--random",
        400,
        "--data",
        "random",
        "--shrink",
        0,
        "dequantize shape=64 dtype=s8",  # few random ones of these have an f32 result
        "gather shape=9x8 indices=5",
        status=1,
    )
    caught = {row["case"].split()[0] for row in found if row["verdict"] == "fail"}
    assert caught >= {row["case"].split()[0] for row in found} - {"fill"}
    assert len(caught) >= 19


def test_a_failure_is_shrunk_to_a_command_that_repeats_it():
    command = judge("crash", GEMM + " tb=1 beta=2", "--seed", 5)["command"]
    assert command.endswith("--seed 5 --data random 'gemm m=1 n=9 k=1'")
    again = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert again.returncode == 1
    assert "CRASH" in again.stdout


def test_a_command_keeps_the_earlier_data_sets_only_if_the_fault_needs_them():
    assert "--data random,integers 'gemm m=1 n=1 k=1'" in judge("stale_input", GEMM)["command"]
    assert "--data nan " in judge("lost_nan", GEMM + " act=relu")["command"]


def test_channels_and_groups_shrink_together():
    row = judge("pad", "conv c=40 k=40 groups=40 in=20x20 kernel=3 pad=1 bias=1")
    assert "c=1 " in row["command"]
    assert "bias" not in row["command"]


@pytest.mark.parametrize(
    ("fault", "verdict"), [("crash", "crash"), ("exit", "crash"), ("hang", "timeout")]
)
def test_the_run_goes_on_after_a_backend_dies_or_hangs(fault, verdict):
    cases = [GEMM, "gemm m=2 n=2 k=2", "softmax shape=4"]
    found = rows("--backend", f"wrong:{fault}", "--time-limit", 1, "--shrink", 0, *cases, status=1)
    assert [row["verdict"] for row in found] == [verdict, "pass", "unsupported"]


def test_a_read_past_the_end_is_caught():
    if "asan" in subprocess.run(["ldd", CHECK], capture_output=True, text=True).stdout:
        pytest.skip("the sanitizer takes the fault")
    row = judge("overread", GEMM)
    assert (row["verdict"], row["data"]) == ("crash", "end")


def test_a_run_with_nothing_supported_does_not_pass():
    done = check("--backend", "wrong:declines", GEMM)
    assert done.returncode == 1
    assert "nothing was judged" in done.stdout


def test_what_a_backend_prints_stays_out_of_the_report():
    assert judge("chatter", GEMM, status=0)["verdict"] == "pass"


def test_junit_keeps_outcomes_apart_and_text_as_text():
    cases = [GEMM + ' name="<a & b>"', "softmax shape=4"]
    suite = xml.fromstring(check("--backend", "wrong:error", "--format", "junit", *cases).stdout)
    counts = [suite.get(key) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == ["2", "1", "0", "1"]
    assert suite[0].get("name") == GEMM + " # <a & b>"
    assert suite[0].find("failure").get("message") == '<the "chip" & ??>'


def test_given_values_repeat_over_a_tensor():
    row = judge(
        "tf32,declared", "gemm m=2 n=2 k=2", "--values", "a=1.000244140625 b=1,0*2", "--exact"
    )
    assert "is 1, not 1.00024414" in row["message"]
    assert "--exact --values 'a=1.000244140625 b=1,0*2'" in row["command"]


@pytest.mark.parametrize(
    "cases", [["--random", 100, "--data", "random,nan,end"], ["--data", "given"]]
)
def test_the_example_backend_passes(cases):
    found = rows("--backend", "example", "--only", "gemm", *cases, status=0)
    assert sum(row["verdict"] == "pass" for row in found) > 20


def test_every_case_of_the_suite_is_valid():
    suite = check("--list").stdout
    done = check("--list", "-", input=suite)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") > 1500


def keys_of(line):
    """The operator with its direction, and the other keys."""
    operator, *pairs = line.split()
    keys = {"dtype": "f32"} | dict(pair.split("=") for pair in pairs)
    return f"{operator} dir={keys.pop('dir', 'fwd')}", keys


def test_the_suite_has_every_operator_direction_and_type():
    suite = map(keys_of, check("--list").stdout.splitlines())
    table = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    examples = re.findall(r"\| `(\w+ \w+=[^`]*)` \|([^|]*)\|([^|]*)\|", table)
    wanted = {
        (keys_of(line)[0], dtype) for line, cpu, cuda in examples for dtype in (cpu + cuda).split()
    }
    assert len(wanted) > 100
    assert wanted - {(operator, keys["dtype"]) for operator, keys in suite} == set()


def test_the_suite_sets_every_key_of_every_operator():
    canonical = check("--list", "-", input=check("--list").stdout).stdout
    suite = [keys_of(line) for line in canonical.splitlines()]
    for operator in {operator for operator, _ in suite}:
        known = check(operator + " frobnicate=1").stderr.split("the keys are ")[1]
        used = {key for other, keys in suite if other == operator for key in keys}
        assert set(known.split(", dtype")[0].split(", ")) - used == set(), operator


def test_libops_keeps_every_rule():
    assert len(rows("--data", "given", status=0)) > 300


def test_libops_passes_random_cases_of_every_operator():
    passed = [
        row for row in rows("--random", 400, "--seed", 2, status=0) if row["verdict"] == "pass"
    ]
    assert len({row["case"].split()[0] for row in passed}) == 20


def test_a_seed_fixes_the_cases():
    first, again, other = (check("--list", "--random", 50, "--seed", s).stdout for s in (3, 3, 4))
    assert first == again != other
    assert len(first.splitlines()) == 50


def needs_peer(name):
    if not list(Path(CHECK).parent.parent.glob(f"lib*/ops/{name}.so")):
        pytest.skip(f"{name} is not built")


def test_onednn_raises_no_false_alarm():
    needs_peer("onednn")
    count = os.environ.get("OPS_PEER_CASES", 500)
    assert rows("--backend", "onednn", "--random", count, "--data", "random,integers", status=0)


@pytest.mark.parametrize("case", ["act fn=relu shape=99", "pool mode=max c=9 in=8x8 kernel=2"])
def test_onednn_is_seen_to_lose_nan(case):
    needs_peer("onednn")
    row = json.loads(check("--backend", "onednn", "--format", "jsonl", case).stdout)
    if "avx2" not in row["algorithm"]:
        pytest.skip("the fault is known of its AVX2 kernels")
    assert (row["data"], "a NaN is lost" in row["message"]) == ("nan", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--device", "tpu"], "--device (tpu) must be cpu or cuda"),
        (["--random", "many"], "--random (many) must be a whole number"),
        (["--data", "random,nans"], "--data (nans) must be random, integers"),
        (["--only", "gemm,convolution"], "--only (convolution) must name some of gemm, conv"),
        (["--time-limit", "0"], "positive number of seconds"),
        (["--backend", "absent", GEMM], "no backend named absent"),
        (["--backend", "wrong:nothing", GEMM], "name a fault"),
        (["--winograd", GEMM], "only verify"),
        (["--exact", GEMM], "--exact needs --values"),
        (["--values", "c=1", GEMM], 'no "c="'),
        (["--values", "a=1,one", GEMM], "must be numbers joined by commas"),
        (["gemm m=1 n=1"], "the key k is required"),
        (["gemm m=1000000 n=1000000 k=1"], "must fit"),
        ([os.devnull], "holds no cases"),
        (["absent.txt"], "absent.txt: No such file"),
        (["--frobnicate"], "unrecognized option"),
    ],
)
def test_bad_usage_is_named(arguments, words):
    done = check(*arguments)
    assert done.returncode == 2
    assert words in done.stdout + done.stderr
