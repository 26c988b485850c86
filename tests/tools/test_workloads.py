"""Recording a workload, replaying it, tuning it and shipping the choices."""

import csv
import json

from run_bench import bench

GEMM = "gemm m=48 n=40 k=32"
CONV = "conv n=1 c=16 in=8x8 k=16 kernel=3x3 pad=1 bias=1"


def results(output):
    return [json.loads(line) for line in output.stdout.splitlines()]


def test_a_log_replays_with_its_repeats_merged(tmp_path):
    log = tmp_path / "calls.log"
    bench(GEMM, CONV, OPS_LOG=log)
    calls = [line.partition(" # ")[0] for line in log.read_text().splitlines()]
    replayed = results(bench("--format=jsonl", log))
    assert [(r["case"], r["count"]) for r in replayed] == [
        (GEMM, calls.count(GEMM)),
        (CONV, calls.count(CONV)),
    ]
    assert all(r["verified"] and r["count"] > 1 for r in replayed)


def test_the_table_ranks_cases_by_their_share_of_the_time():
    table = bench(GEMM, f"{CONV} count=1000000", f"{GEMM} tb=1").stdout
    first = table.partition("where the time goes:\n")[2].splitlines()[0]
    assert first.split(maxsplit=1) == ["100.0%", f"{CONV} count=1000000"]


def test_a_listing_is_canonical_and_reads_back(tmp_path):
    cases = tmp_path / "cases.txt"
    name = r'name="a \"b\" # \\"'
    cases.write_bytes(
        f"\ufeffGEMM\tK = 32 N=40 m=48 count=2\r\n\r\n{GEMM} {name}\r\n{GEMM} # again\r\n".encode()
    )
    listing = bench("--list", cases).stdout
    assert listing.splitlines() == [f"{GEMM} count=3", f"{GEMM} {name}"]
    cases.write_text(listing)
    assert bench("--list", cases).stdout == listing


def test_listing_needs_neither_the_device_nor_the_memory():
    huge = "gemm m=9000000 n=9000000 k=1"
    assert bench("--list", "--device=cuda", huge).stdout == huge + "\n"


def test_a_name_stays_text_in_csv_and_json():
    case = f'{GEMM} name="=1+1, \\"é\\""'
    assert results(bench("--format=jsonl", case))[0]["name"] == '=1+1, "é"'
    rows = list(csv.DictReader(bench("--format=csv", case).stdout.splitlines()))
    assert rows[0]["name"] == '\'=1+1, "é"'


def test_tuning_shows_its_gain_and_the_choices_apply_in_a_later_run(tmp_path):
    cache = tmp_path / "tuned.txt"
    tuned = results(bench("--tune", "--format=jsonl", GEMM, CONV, OPS_TUNE_CACHE=cache))
    assert all(r["verified"] and r["companion_ratio"]["untuned"] > 0 for r in tuned)
    heading, *choices = cache.read_text().splitlines()
    assert heading == "# libops tuning cache, version 1"
    for result, choice in zip(tuned, choices, strict=True):
        assert choice.startswith(result["case"] + " # ")
        assert f" -> {result['algorithm']['ops']} (" in choice
    assert bench("--list", cache).stdout.splitlines() == [GEMM, CONV]

    # A choice that the model would never make shows that the file is obeyed.
    offered = [line.split()[0] for line in bench("--solvers", CONV).stdout.splitlines()[1:]]
    worst = [name for name in offered if ":" in name][-1]
    assert worst != tuned[1]["algorithm"]["untuned"]
    cache.write_text(f"{heading}\n{choices[1].replace(tuned[1]['algorithm']['ops'], worst)}\n")
    later = results(bench("--format=jsonl", CONV, OPS_TUNE_CACHE=cache))[0]
    assert later["verified"]
    assert later["algorithm"]["ops"] == worst


def test_tuning_without_a_file_says_so_and_sums_up():
    output = bench("--tune", GEMM, CONV)
    assert "against untuned: weighted total" in output.stdout
    assert "set OPS_TUNE_CACHE" in output.stderr


def test_a_file_that_is_no_cache_gets_a_warning_and_stays(tmp_path):
    other = tmp_path / "notes.txt"
    other.write_text("not a cache\n")
    output = bench("--tune", "--format=jsonl", GEMM, OPS_TUNE_CACHE=other)
    assert results(output)[0]["verified"]
    assert f"nothing was saved: {other}" in output.stderr
    assert other.read_text() == "not a cache\n"


def test_tuning_excludes_a_forced_solver():
    assert "excludes" in bench("--tune", "--solver=gemm.blocked", GEMM, status=2).stderr
