"""Keeps the compile commands that clang-tidy can follow, and lists their files.

    host_commands.py BUILD_FOLDER OUTPUT_FOLDER

nvcc's are dropped, since the emulator compiles the same files as C++.
"""

import json
import sys
from pathlib import Path

NAME = "compile_commands.json"


def main() -> None:
    build, output = map(Path, sys.argv[1:])
    commands = json.loads((build / NAME).read_text())
    kept = [entry for entry in commands if Path(entry["command"].split()[0]).name != "nvcc"]
    output.mkdir(exist_ok=True)
    (output / NAME).write_text(json.dumps(kept))
    print(*sorted({entry["file"] for entry in kept}), sep="\0", end="\0")


if __name__ == "__main__":
    main()
