"""`python -m tests.benchmarks [PART ...]` prints Markdown tables of ratios from one run."""

import os
import platform
import sys
from importlib import import_module

PARTS = ("everyday", "long_feeds", "samplers", "sizes", "suite", "peers", "commands", "features", "recording", "capped")

if __name__ == "__main__":
    if unknown := {*sys.argv[1:]} - {*PARTS}:
        sys.exit(f"No such part: {', '.join(unknown)}. The parts are {', '.join(PARTS)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for part in sys.argv[1:] or PARTS:
        import_module(f"tests.benchmarks.{part}").run()
