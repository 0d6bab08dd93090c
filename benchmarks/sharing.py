"""Two commands at once against one alone: python benchmarks/sharing.py [MODEL FOLDER]

The command is `glve predict FOLDER` with that model or, without arguments, the demo in an empty workspace.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(arguments: list[str], copies: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "glve_cedt", *arguments],
                env=os.environ | {"GLVE_HOME": str(Path(folder, str(copy)))},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for copy in range(copies)
        ]
        statuses = [process.wait() for process in processes]
        if any(statuses):
            sys.exit(f"`glve {' '.join(arguments)}` failed.")
        return time.monotonic() - started


if __name__ == "__main__":
    command = ["predict", sys.argv[2], "--model", sys.argv[1]] if sys.argv[1:] else ["demo"]
    alone, together = seconds(command, 1), seconds(command, 2)
    print(f"glve {command[0]}: {alone:.0f} s alone, and {together:.0f} s for two, or {together / alone:.2f} times")
