"""Compiles the kernels for one GPU architecture, with no GPU, and prints a JSON line for each.

    python tests/gpu/compile_kernels.py 80

It makes real calls on CPU tensors, with a driver that only names the target, and has each launch
stop after compiling. Each call is made at several sizes, which must share one binary.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import boxmeld as bm
from boxmeld.core import geometry
from boxmeld.fusion.method import plan_of
from boxmeld.kernels import formulas
from boxmeld.kernels.cuda import launch
from boxmeld.kernels.plan import Candidates
from boxmeld.kernels.voters import one_panel

RULES = ["avg", "max", "box_and_model_avg", "absent_model_aware_avg"]
UPRIGHT = [
    bm.NMS(),
    bm.NMS(overlap="diou"),
    bm.SoftNMS(),
    bm.SoftNMS("linear", overlap="ios"),
    bm.WBF(),
    bm.NMW(overlap="diou"),
    *(bm.WBF(rule=rule) for rule in RULES),
]
ROTATED = [bm.NMS(), bm.NMS(overlap="probiou"), bm.SoftNMS(), bm.WBF(), bm.NMW(overlap="probiou")]
OVERLAPS = {4: ["IOU", "IOS", "GIOU", "CIOU"], 5: ["IOU", "DIOU", "PROBIOU"]}


def make_calls(n):
    for columns, dtype, methods in ((4, torch.float32, UPRIGHT), (5, torch.float64, ROTATED)):
        boxes = torch.zeros(n + 1, columns, dtype=dtype)[n % 2 :][:n]  # aligned or not
        kind = geometry.UPRIGHT if columns == 4 else geometry.ROTATED
        scores, ids = torch.zeros(n, dtype=dtype), torch.zeros(n, dtype=torch.int64)
        for method in methods:
            launch.merge(
                plan_of(method),
                Candidates(boxes, scores, ids, ids, ids, one_panel((1.0, 0.5)), kind),
                n,
            )
        launch.merge(
            plan_of(bm.WBF()),
            Candidates(boxes, scores, None, None, None, one_panel((1.0,)), kind),
            n,
        )
        for name in OVERLAPS[columns]:
            for operand in (boxes, boxes[None]):
                launch.overlap(getattr(formulas, name), operand, operand, kind, np.dtype("float32"))


def resources(binary):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(binary.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def main(architecture):
    target = GPUTarget("cuda", architecture, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    binaries, sizes = {}, (1, 16, 37)

    def compile_only(kernel, programs, *arguments, **constants):
        binary = kernel.warmup(*arguments, grid=(programs,), **constants, **launch.OPTIONS)
        binaries.setdefault(binary.hash, (binary, constants, set()))[2].add(n)

    launch.run = compile_only
    for n in sizes:
        make_calls(n)
    for binary, constants, served in binaries.values():
        registers, stack = resources(binary)
        report = {
            "kernel": binary.name,
            "constants": constants,
            "serves_all_sizes": served == set(sizes),
            "registers": registers,
            "stack": stack,
            "inexact": sorted(
                set(re.findall(r"div\.(?:full|approx|rn\.ftz)|fma\.\S*f32", binary.asm["ptx"]))
            ),
        }
        print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
