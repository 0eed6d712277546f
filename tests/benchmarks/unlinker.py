"""One process of the floor on disk: reads paths up to an empty line, and unlinks them at `go`.

Folders are opened and names encoded beforehand, which leaves one system call for each file.
"""

import os
import sys
import time
from functools import cache


@cache
def _open(folder: bytes) -> int:
    return os.open(folder, os.O_DIRECTORY)


def main() -> None:
    paths = (line.rstrip(b"\n").rpartition(b"/") for line in iter(sys.stdin.buffer.readline, b"\n"))
    files = [(_open(folder), name) for folder, _, name in paths]
    print("ready", flush=True)
    sys.stdin.buffer.readline()
    for folder, name in files:
        os.unlink(name, dir_fd=folder)
    print(time.time(), flush=True)
    # Its exit would take a core from those that are still at work.
    sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
