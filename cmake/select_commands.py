"""Copies a build's compile commands for clang-tidy, one for each C or C++ file, and lists those."""

import json
import sys
from pathlib import Path


def main(build: Path, selected: Path) -> None:
    commands = json.loads((build / "compile_commands.json").read_text())
    # A kernel's first command is for the portable instruction set.
    first = {command["file"]: command for command in reversed(commands)}
    kept = {
        file: command
        for file, command in first.items()
        if not file.endswith(".cu") and build.resolve() not in Path(file).parents  # not generated
    }
    selected.mkdir(parents=True, exist_ok=True)
    (selected / "compile_commands.json").write_text(json.dumps(list(kept.values())))
    print("\n".join(kept))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
