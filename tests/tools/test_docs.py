"""The manual names only what exists: pages, headings, files, functions, solvers and case keys."""

import os
import re

import pytest
from run_bench import BENCH, ROOT, bench
from user import run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def sources():
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    paths = [ROOT / name for name in listing.split("\0") if name and not name.startswith("docs/")]
    code = [path for path in paths if path.is_file() and path.suffix not in (".md", ".npy")]
    code += BENCH.parents[1].glob("lib*/libops.so")  # macros make some solvers' names
    return "\n".join(path.read_text(errors="replace") for path in code)


@pytest.fixture(scope="module")
def words(sources):
    return {*re.findall(r"\w+", sources, re.A), *re.findall(r"\b\w+\.\w+", sources, re.A)}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^) ]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), os.path.relpath(target, ROOT)
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_every_page_is_linked_from_another():
    reached = {target for page in PAGES for target, _ in links(page) if target != page}
    assert [page for page in PAGES[1:] if page not in reached] == []


def test_pages_that_the_sources_cite_exist(sources):
    cited = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert cited
    assert [name for name in cited if not (ROOT / name).exists()] == []


@each_page
def test_names_exist(page, words):
    text = page.read_text()
    names = set(re.findall(r"\b(?:ops|OPS)_\w*[a-zA-Z0-9]\b", text))
    solvers = re.findall(r"`((?:gemm|conv|pool|act|softmax|norm|attention)\w*\.\w+)[`:]", text)
    names |= {name for name in solvers if not re.search(r"\.(c|h|cu|cuh|txt|md|py)$", name)}
    assert names - words == set()
    files = re.findall(r"(?<![\w/])(?:src|tests|bench|examples|integrations)/[\w/.-]+\.\w+", text)
    assert [name for name in files if not (ROOT / name).exists()] == []


def test_the_case_lines_parse():
    operators = re.findall(r"\| `(\w+) \w+=", (ROOT / "docs/operators.md").read_text())
    line = rf"^    ((?:{'|'.join(operators)}) \w+=.*)"
    lines = [found for page in PAGES for found in re.findall(line, page.read_text(), re.M)]
    assert len(lines) > 20
    bench("--list", *lines)
