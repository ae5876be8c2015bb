"""Wall time and peak memory of a command."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


def measure(*args, python=sys.executable, **env):
    """Run Python with `args`. Returns (seconds, peak resident memory in MB)."""
    env = {**os.environ, **QUIET, "TQDM_DISABLE": "1", **{name: str(value) for name, value in env.items()}}
    start = time.perf_counter()
    child = subprocess.Popen([python, *map(str, args)], cwd=ROOT, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"failed: {args}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024
