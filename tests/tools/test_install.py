"""An installation, used from outside the tree."""

import re
import shutil

import pytest
from run_bench import BENCH, ROOT
from user import EXAMPLE, PRINTS, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BENCH.parents[1], "--prefix", folder)
    return folder


def library(prefix, name):
    return next(prefix.rglob(name))


def test_the_readme_shows_the_example():
    assert f"```c\n{EXAMPLE.read_text()}```" in (ROOT / "README.md").read_text()


def test_pkg_config_builds_the_example(prefix, tmp_path):
    path = library(prefix, "ops.pc").parent
    flags = run("pkg-config", "--cflags", "--libs", "ops", PKG_CONFIG_PATH=path).split()
    run("cc", "-std=c11", "-Wall", "-Werror", EXAMPLE, *flags, "-o", tmp_path / "conv")
    assert run(tmp_path / "conv", LD_LIBRARY_PATH=path.parent) == PRINTS


def test_the_cmake_package_builds_it_shared_and_static(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user C)
        find_package(ops 0.1 REQUIRED)
        foreach(kind ops static)
          add_executable(with_${{kind}} {EXAMPLE})
          target_link_libraries(with_${{kind}} ops::${{kind}})
        endforeach()
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/with_ops") == run(tmp_path / "build/with_static") == PRINTS


def test_each_header_stands_alone_in_c_and_cpp(prefix):
    headers = sorted((prefix / "include/ops").iterdir())
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
    run("cc", "-std=c11", "-pedantic", *strict, "-xc", *headers)
    run("c++", "-std=c++17", "-pedantic", *strict, "-xc++", *headers)
    included = re.findall(r"<ops/(.*)>", (prefix / "include/ops/ops.h").read_text())
    assert sorted([*included, "ops.h"]) == [header.name for header in headers]


@pytest.mark.parametrize(("name", "table"), [("libops.so", "-D"), ("libops.a", "-g")])
def test_only_ops_symbols_are_exported(prefix, name, table):
    symbols = run("nm", table, "--defined-only", "-j", library(prefix, name)).split()
    assert "ops_conv" in symbols
    assert [s for s in symbols if not s.startswith("ops_") and not s.endswith(":")] == []


def test_the_installed_bench_finds_its_plugins_by_name(prefix):
    output = run(prefix / "bin/ops-bench", "--vs=cblas:libblas.so.3", "gemm m=4 n=4 k=4")
    assert "cblas:libblas.so.3 is" in output


def test_the_installed_cblas_links_through_the_cmake_package(prefix, tmp_path):
    (tmp_path / "user.c").write_text("""
        void cblas_sgemv(int, int, int, int, float, float *, int, float *, int, float, float *,
                         int);
        int main(void) {
            float a[] = {2, 3}, y;
            cblas_sgemv(101, 111, 1, 2, 1, a, 2, a, 1, 0, &y, 1);
            return y != 13;
        }
    """)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(user C)
        find_package(ops REQUIRED)
        add_executable(user user.c)
        target_link_libraries(user ops::cblas)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build/user")


@pytest.mark.parametrize("generator", ["TGZ", "DEB"])
def test_cpacks_package_installs_and_runs_the_bench(generator, tmp_path):
    if generator == "DEB" and not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs Debian's tools")
    run("cpack", "-G", generator, "-B", tmp_path, cwd=BENCH.parents[1])
    (package,) = tmp_path.glob("libops*")
    root = tmp_path / "root"
    root.mkdir()
    if generator == "DEB":
        assert "libsleef" in run("dpkg-deb", "--field", package, "Depends")
        run("dpkg-deb", "--extract", package, root)
    else:
        run("tar", "-xf", package, "-C", root)
    (bench,) = root.glob("*/bin/ops-bench")
    assert str(root) in run("ldd", bench)
    assert "gemm." in run(bench, "--rounds=1", "gemm m=4 n=4 k=4")
