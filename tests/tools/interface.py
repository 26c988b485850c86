"""Describes, a promise to a line, all that a program can be written against.

Run it to print the lines: OPS_BUILD_DIR=build/test python3 tests/tools/interface.py
"""

import array
import inspect
import re
import sys
import tempfile
from pathlib import Path

from pycparser import c_ast, c_generator, c_parser
from run_bench import BENCH, ROOT
from user import run

BUILD = BENCH.parents[1].resolve()
INCLUDE = ROOT / "include"
STANDARD_TYPES = ("size_t", "int32_t", "uint32_t", "int64_t", "uint64_t")
PROBE_START = r"""
#include <ops/ops.h>
#include <stdio.h>
static void show(const void *start, size_t offset, size_t bytes) {
    printf("%zu ", offset);
    for (size_t i = 0; i < bytes; i++)
        printf("%02x", ((const unsigned char *)start)[offset + i]);
    puts("");
}
int main(void) {
"""


class NameEraser(c_ast.NodeVisitor):
    """A parameter's name is no part of the interface."""

    def visit_TypeDecl(self, node):
        node.declname = None


def type_text(node):
    NameEraser().visit(node)
    text = c_generator.CGenerator().visit(c_ast.Typename(None, [], None, node))
    return " ".join(text.split())


def parse_headers(folder):
    for name in ("stddef.h", "stdint.h", "math.h"):
        (folder / name).touch()
    flags = ["-E", "-P", "-nostdinc", "-D__attribute__(x)=", f"-I{folder}", f"-I{INCLUDE}"]
    text = run("cc", *flags, INCLUDE / "ops/ops.h")
    standard = "".join(f"typedef int {name};" for name in STANDARD_TYPES)
    return c_parser.CParser().parse(standard + text).ext[len(STANDARD_TYPES) :]


def probe(folder, statements):
    """The line that each C statement prints."""
    (folder / "probe.c").write_text(PROBE_START + "\n".join(statements) + "}")
    run("cc", f"-I{INCLUDE}", folder / "probe.c", "-o", folder / "probe")
    return run(folder / "probe").splitlines()


def default_text(kind, data):
    if not any(data):
        return ""
    code = "f" if kind.startswith("float") else "q" if kind.startswith(("int64", "size")) else "i"
    return " = " + " ".join(f"{value:g}" for value in array.array(code, data))


def describe_structs(folder, structs, defaults):
    members = [(name, member) for name, all_of in structs.items() for member in all_of]
    statements = [f"{name} a_{name} = {defaults.get(name, '{0}')};" for name in structs]
    statements += [
        f"show(&a_{name}, offsetof({name}, {member.name}), sizeof a_{name}.{member.name});"
        for name, member in members
    ]
    for (name, member), line in zip(members, probe(folder, statements), strict=True):
        offset, data = line.split()
        kind = type_text(member.type)
        value = "" if member.name == "size" else default_text(kind, bytes.fromhex(data))
        yield f"member {name}.{member.name}: {kind} at {offset}{value}"


def describe_headers(folder):
    structs, defaults = {}, {}
    text = "".join(header.read_text() for header in sorted(INCLUDE.glob("ops/*.h")))
    constants = re.findall(r"#define (OPS_(?!API|VERSION|DESCRIBES)\w+) ", text)
    for node in parse_headers(folder):
        if isinstance(node, c_ast.FuncDef):
            defaults[node.decl.type.type.type.names[0]] = f"{node.decl.name}()"
            node = node.decl
        inner = node.type.type
        if isinstance(inner, c_ast.Enum):
            constants += [each.name for each in inner.values.enumerators]
            yield f"type {node.name}: enum"
        elif isinstance(inner, c_ast.Struct) and inner.decls:
            structs[node.name] = inner.decls
        else:
            word = "type" if isinstance(node, c_ast.Typedef) else "function"
            yield f"{word} {node.name}: {type_text(node.type)}"
    yield from describe_structs(folder, structs, defaults)

    # A struct that does not carry its size can never grow.
    frozen = [name for name, members in structs.items() if members[0].name != "size"]
    values = constants + [f"sizeof({name})" for name in [*frozen, "ops_args"]]
    printed = probe(folder, [f'printf("%ld\\n", (long){value});' for value in values])
    yield from (f"constant {name}: {value}" for name, value in zip(values, printed, strict=True))
    yield from (f"header ops/{header.name}" for header in sorted(INCLUDE.glob("ops/*.h")))


def describe_programs():
    for library in ("libops.so", "libops_cblas.so"):
        path = next(BUILD.glob(f"lib*/{library}"))
        yield "soname " + re.search(r"SONAME +(\S+)", run("objdump", "-p", path))[1]
        symbols = run("nm", "-D", "--defined-only", "-j", path).split()
        yield from (f"symbol {library}: {symbol}" for symbol in symbols)
    for tool in ("ops-bench", "ops-check"):
        flags = set(re.findall(r"--[a-z][a-z-]*\b", run(BUILD / "bin" / tool, "--help")))
        yield from (f"flag {tool}: {flag}" for flag in sorted(flags))


def describe_callable(name, value):
    yield f"python {name}"
    if inspect.isclass(value) and issubclass(value, Exception):
        return
    for member, method in vars(value).items() if inspect.isclass(value) else ():
        if not member.startswith("_") and inspect.isroutine(method):
            yield from describe_callable(f"{name}.{member}", getattr(value, member))
    for place, each in enumerate(inspect.signature(value).parameters.values()):
        where = f" at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}: {each.replace(annotation=each.empty)}{where}"


def describe_python():
    sys.path.insert(0, str(BUILD / "python"))
    import libops

    for module in (libops, libops.quantized):
        for name in module.__all__:
            if callable(getattr(module, name)):
                yield from describe_callable(f"{module.__name__}.{name}", getattr(module, name))


def describe():
    with tempfile.TemporaryDirectory() as folder:
        return [*describe_headers(Path(folder)), *describe_programs(), *describe_python()]


if __name__ == "__main__":
    print("\n".join(describe()))
