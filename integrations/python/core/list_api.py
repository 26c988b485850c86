"""Writes api.c, the tables of api.h, from the public headers: list_api.py INCLUDE_FOLDER OUTPUT.

Only names are taken from the text. The compiler supplies offsets, sizes and values.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MEMBER_TYPES = {
    "const ops_tensor *": "MEMBER_TENSOR",
    "const ops_packed *": "MEMBER_PACKED",
    "float": "MEMBER_F32",
    "int32_t": "MEMBER_S32",
    "uint32_t": "MEMBER_S32",
    "int64_t": "MEMBER_S64",
}


def enum_table(name: str, body: str) -> Iterator[str]:
    """An enumerator's name in Python lacks the prefix that all share: OPS_ACT_RELU is "relu"."""
    constants = re.findall(r"(OPS_\w+) =", body)
    prefix = os.path.commonprefix(constants).rpartition("_")[0] + "_"
    yield f"const api_constant {name}_constants[] = {{"
    for constant in constants:
        yield f'    {{"{constant.removeprefix(prefix).lower()}", {constant}}},'
    yield "    {0}};"


def declarations(body: str) -> Iterator[tuple[str, str]]:
    """The type and the name of each member."""
    for base, declarators in re.findall(r"((?:const )?\w+) ([^;]+);", body):
        for pointer, member in re.findall(r"(\*?)(\w+)(?:\[\w+\])?", declarators):
            yield f"{base} {pointer}".strip(), member


def struct_table(name: str, body: str, enums: dict[str, str]) -> Iterator[str]:
    yield f"static const api_member {name}_members[] = {{"
    for c_type, member in declarations(body):
        kind = f"MEMBER_S32, {c_type}_constants" if c_type in enums else MEMBER_TYPES[c_type]
        yield f"    API_MEMBER(ops_{name}_args, {member}, {kind}),"
    yield "    {0}};"
    yield f"static void {name}_defaults(void *args) {{"
    yield f"    *(ops_{name}_args *)args = ops_{name}_defaults();"
    yield "}"


def tables(headers: list[Path]) -> Iterator[str]:
    text = "\n".join(header.read_text(encoding="utf-8") for header in headers)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    enums = dict(re.findall(r"typedef enum (\w+) \{([^}]*)\}", text))
    structs = dict(re.findall(r"typedef struct ops_(\w+)_args \{([^}]*)\}", text))

    yield '#include "api.h"'
    yield from (f"#include <ops/{header.name}>" for header in headers)
    for name, body in enums.items():
        yield from enum_table(name, body)
    for name, body in structs.items():
        yield from struct_table(name, body, enums)
    yield "const api_operator api_operators[] = {"
    for name in structs:
        size = f"sizeof(ops_{name}_args)"
        yield f'    {{"{name}", OPS_KIND_{name.upper()}, {size}, {name}_members, {name}_defaults}},'
    yield "    {0}};"


if __name__ == "__main__":
    lines = tables(sorted(Path(sys.argv[1]).glob("*.h")))
    Path(sys.argv[2]).write_text("\n".join(lines) + "\n", encoding="utf-8")
