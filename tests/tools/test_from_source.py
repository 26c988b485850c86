"""Other build systems fetch and build libops. They build it unoptimized here, to save time."""

import os
import venv
import zipfile

import pytest
from user import EXAMPLE, PRINTS, repository, run

UNOPTIMIZED = "--config-settings=cmake.build-type=None"
PROGRAM = """
import numpy as np
import libops

x = np.arange(4, dtype=np.float32)
print(libops.__version__, libops.conv1d(x[None], x[None, None, 1:3]).tolist())
"""


@pytest.fixture(autouse=True)
def compact_kernels(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-DOPS_COMPACT_KERNELS")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return folder, repository(folder)


def test_fetch_content_builds_the_example_from_a_git_url(sources, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user C)
        include(FetchContent)
        FetchContent_Declare(libops GIT_REPOSITORY {sources[1]} GIT_TAG main)
        FetchContent_MakeAvailable(libops)
        add_executable(conv {EXAMPLE})
        target_link_libraries(conv ops::ops)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build", "--parallel", str(os.cpu_count()))
    assert run(tmp_path / "build/conv") == PRINTS
    assert not list(tmp_path.rglob("ops-bench"))


@pytest.fixture
def programs(tmp_path):
    """The bin folder of a new virtual environment."""
    venv.create(tmp_path / "environment", with_pip=True)
    return tmp_path / "environment/bin"


def check_installation(programs, elsewhere):
    version, result = run(programs / "python", "-I", "-c", PROGRAM, cwd=elsewhere).split(" ", 1)
    assert result == "[[2.0, 5.0, 8.0]]\n"
    assert f"Version: {version}\n" in run(programs / "pip", "show", "libops")
    line = "gemm m=4 n=4 k=4"
    assert "gemm." in run(programs / "ops-bench", "--rounds=1", "--vs=cblas:libblas.so.3", line)
    run(programs / "ops-check", line)


def test_pip_installs_the_folder(sources, programs, tmp_path):
    run(programs / "pip", "install", UNOPTIMIZED, ".", cwd=sources[0])
    check_installation(programs, tmp_path)


def test_a_wheel_from_a_git_url_installs_with_its_types(sources, programs, tmp_path):
    run(programs / "pip", "wheel", UNOPTIMIZED, "--no-deps", f"git+{sources[1]}", cwd=tmp_path)
    (wheel,) = tmp_path.glob("libops-*-abi3-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert [name for name in names if "/libops." in name] == ["libops/lib/libops.so"]
    run(programs / "pip", "install", wheel, "mypy")
    check_installation(programs, tmp_path)
    (tmp_path / "user.py").write_text(f"{PROGRAM}\nreveal_type(libops.reference.relu(x))")
    assert "numpy.ndarray" in run(programs / "mypy", "--strict", "user.py", cwd=tmp_path)
