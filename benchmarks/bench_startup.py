"""Time to the first result in a new process, and peak memory for a million boxes (Linux)."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

METHODS = ["NMS", "SoftNMS", "WBF", "NMW"]


def kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(name):
    """Prints the seconds from `import boxmeld` to a result, and the megabytes of a large call."""
    started = time.perf_counter()
    import boxmeld as bm

    method = getattr(bm, name)()
    method(bm.Detections([[0, 0, 9, 9]], [0.5]))
    seconds, resident = time.perf_counter() - started, kilobytes("VmHWM")
    import inputs

    large = inputs.scattered(1_000_000)
    method(bm.Detections(*large.best(9)))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = kilobytes("VmRSS")
    method(bm.Detections(*large))
    print(seconds, resident / 1000, (kilobytes("VmHWM") - before) / 1000)


def main():
    import harness

    harness.start("Start-up and memory", "Seeded scattered boxes, as arrays")
    harness.header(
        "Method", "First call ever", "In later processes", "Memory then", "A million boxes"
    )
    for name in METHODS:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, __file__, name],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            first, later = (subprocess.check_output(command, env=environment).split() for _ in "12")
        seconds = (harness.duration(float(run[0])) for run in (first, later))
        harness.row(name, *seconds, *(f"{float(size):.0f} MB" for size in later[1:]))


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
