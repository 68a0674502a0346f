"""The process that compiles in the background. It is run by its path, and ends when its input does.

Each line of input names a file of work in the folder that it is given. The answer appears beside that file.
"""

from __future__ import annotations

import os
import queue
import shutil
import signal
import sys
import threading
from pathlib import Path

_NICENESS = 5


def _listen(folder: Path, names: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        names.put(line.strip())
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # A C++ compiler may be running too.


def main(folder: Path) -> None:
    names: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(folder, names), daemon=True).start()
    os.nice(_NICENESS)
    from graphlift.backends.kernels.errands import carry_out  # Importing torch must not delay listening.

    while True:
        carry_out(folder / names.get())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
