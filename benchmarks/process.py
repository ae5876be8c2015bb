"""Wall time and peak memory of a command."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


def measure(*args, python=sys.executable, **env):
    """Run Python with `args`. Returns (seconds, peak resident memory in MB)."""
    env = {**os.environ, **QUIET, "TQDM_DISABLE": "1", **{name: str(value) for name, value in env.items()}}
    command = [sys.executable, __file__, python, *map(str, args)]
    seconds, memory = subprocess.check_output(command, cwd=ROOT, env=env).split()
    return float(seconds), float(memory)


if __name__ == "__main__":
    # A small parent of its own, since a child's peak memory is never reported as less than its parent's.
    start = time.perf_counter()
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
