"""What each release promised still holds, and what its users stored still opens.

Each folder of tests/releases is from one release. Its files never change, except that the latest
interface.txt gains the lines of whatever is added.
"""

import json
import shutil
import sys

import interface
import numpy as np
import pytest
from run_bench import ROOT, bench
from run_check import check
from user import run

RELEASES = sorted(folder for folder in (ROOT / "tests/releases").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def lines_of(path):
    return [line for line in path.read_text().splitlines() if not line.startswith("#")]


@pytest.fixture(scope="module")
def offered():
    return interface.describe()


@each_release
def test_the_interface_has_lost_and_changed_nothing(release, offered):
    assert sorted(set(lines_of(release / "interface.txt")) - set(offered)) == []


def test_all_of_the_interface_is_pinned(offered):
    pinned = {line for release in RELEASES for line in lines_of(release / "interface.txt")}
    assert [line for line in offered if line not in pinned] == []


def test_each_declared_function_is_exported(offered):
    functions = {line.split()[1][:-1] for line in offered if line.startswith("function ")}
    declared = {name for name in functions if not name.endswith("_defaults")}
    exported = {line.split()[2] for line in offered if line.startswith("symbol libops.so:")}
    assert exported == declared - {"ops_backend_entry"}


@each_release
def test_a_case_file_means_the_same_calls(release):
    listed = bench("--list", release / "cases.txt").stdout.splitlines()
    assert listed == lines_of(release / "cases.canonical.txt")


@each_release
def test_a_log_is_still_a_case_file(release):
    calls = {line.split(" # ")[0] for line in lines_of(release / "calls.log")}
    listed = bench("--list", release / "calls.log").stdout.splitlines()
    assert {line.split(" count=")[0] for line in listed} == calls


@each_release
def test_a_tuning_cache_loads_and_saves_whole(release, tmp_path):
    (tmp_path / "resave.c").write_text("""
        #include <ops/ops.h>
        int main(int argc, char **argv) {
            ops_tuning_cache *cache;
            return argc != 3 || ops_tuning_cache_create(&cache) ||
                   ops_tuning_cache_load(cache, argv[1]) || ops_tuning_cache_save(cache, argv[2]);
        }
    """)
    library = next(interface.BUILD.glob("lib*/libops.so"))
    run("cc", f"-I{interface.INCLUDE}", "resave.c", library, "-o", "resave", cwd=tmp_path)
    stored, saved = release / "choices.tuned", tmp_path / "saved"
    run(tmp_path / "resave", stored, saved, LD_LIBRARY_PATH=library.parent)
    assert sorted(lines_of(saved)) == sorted(lines_of(stored))


@each_release
def test_check_folders_are_judged_as_before(release, tmp_path):
    stored = sorted(release.glob("check-*"))
    assert stored
    for original in stored:
        folder = shutil.copytree(original, tmp_path / original.name)
        done = check("verify", folder, "--format", "jsonl")
        assert done.returncode == 0, done.stdout + done.stderr
        assert len([json.loads(line) for line in done.stdout.splitlines()]) == len(
            list(folder.iterdir())
        )
        result = folder / "random/y.npy"
        np.save(result, np.load(result) + 2)
        assert check("verify", folder).returncode == 1


@each_release
def test_benchmark_results_can_still_be_drawn(release, tmp_path):
    picture = tmp_path / "speedup.svg"
    run(sys.executable, ROOT / "bench/plot.py", release / "results.jsonl", "--speedup", picture)
    assert "gemm" in picture.read_text()
