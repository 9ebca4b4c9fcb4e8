"""Time to the first result in a new process, and peak memory for a million boxes (Linux)."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import inputs

METHODS = ["NMS", "SoftNMS", "WBF", "NMW"]


def kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(name):
    """Prints the seconds from `import boxmeld` to a result, and the megabytes of a large call."""
    small, large = inputs.scattered(60), inputs.scattered(1_000_000)
    started = time.perf_counter()
    import boxmeld as bm

    method = getattr(bm, name)()
    method(bm.Detections(*small))
    seconds = time.perf_counter() - started
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = kilobytes("VmRSS")
    method(bm.Detections(*large))
    print(seconds, (kilobytes("VmHWM") - before) / 1000)


def main():
    harness.start("Start-up and memory", "Seeded scattered boxes; torch is already imported")
    harness.header("Method", "First call ever", "In later processes", "A million boxes")
    for name in METHODS:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, __file__, name],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            first, later = (subprocess.check_output(command, env=environment).split() for _ in "12")
        seconds = (harness.duration(float(run[0])) for run in (first, later))
        harness.row(name, *seconds, f"{float(later[1]):.0f} MB")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
