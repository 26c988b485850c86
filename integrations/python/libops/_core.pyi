"""The extension module. Its handles are capsules, and it releases the GIL while the library works.

A stream or a workspace is an address.
"""

def version() -> str: ...
def structs() -> list[tuple[str, int, list[tuple[str, int, int, list[str]]]]]:
    """Each operator's name and bytes, with each member's name, offset, bytes and enumerators."""

def context(device: str, index: int, threads: int, /) -> object: ...
def call(operator: str, /) -> object:
    """An argument struct with its defaults."""

def parse(
    line: str, /
) -> (
    tuple[
        str,
        object,
        list[tuple[str, str, tuple[int, ...], tuple[int, ...], str | None, float, float]],
    ]
    | None
):
    """A case line's operator, its call, whose tensors have no data yet, and its operands."""

def set(call: object, members: dict[str, object], /) -> None:
    """A tensor is a DLPack capsule, which the call keeps, or (capsule, dtype, axis, length)."""

def line(call: object, /) -> str: ...
def output_shape(call: object, /) -> tuple[int, ...]: ...
def query(context: object, call: object, stream: int, /) -> tuple[str, int]:
    """The solver's configuration, and the bytes of its workspace."""

def run(
    context: object, call: object, stream: int = 0, workspace: int = 0, workspace_bytes: int = 0, /
) -> None: ...
def pack(context: object, call: object, stream: int, /) -> object: ...
