"""What a new process imports, and when it compiles."""

import os
import subprocess
import sys

import pytest

import boxmeld as bm

# Each kernel reports here when it is first called, whether it then compiles or loads.
PREAMBLE = """
import sys, numpy as np, boxmeld as bm
from numba.core.dispatcher import Dispatcher
firsts, compile = [], Dispatcher.compile
Dispatcher.compile = lambda self, types: firsts.append(self) or compile(self, types)
image, table = np.zeros((64, 64, 3), np.uint8), bm.Detections([[0, 0, 9, 9]], [0.9])
"""
STARTS = {
    "warm_up": (
        "bm.warm_up(bm.WBF())",
        "bm.WBF(0.4, 'avg')(bm.from_yolo(np.ones((2, 6, 9), 'f'))); bm.WBF()(table, table)",
    ),
    "function": ("e = bm.Ensemble([lambda image: table], flip=True)", "e([image])"),
    "ultralytics": (
        "from ultralytics import YOLO; m = YOLO('yolo11n-obb.yaml'); bm.attach(m, bm.SoftNMS())",
        "m([image] * 2, conf=1e-9, imgsz=64)",
    ),
    "torchvision": (
        "import torch; from adapters.seeded_torchvision import seeded_detector as seeded;"
        "m = seeded('fcos'); bm.attach(m, bm.NMS()); e = bm.Ensemble([m])",
        "m([torch.rand(3, 64, 64)]); e([image])",
    ),
}


def run(code, repository, **environment):
    paths = os.pathsep.join([str(repository / "tests"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths} | environment
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("start", STARTS)
def test_the_first_frame_compiles_nothing(start, repository):
    if start in ("ultralytics", "torchvision"):
        pytest.importorskip(start)
    set_up, frame = STARTS[start]
    code = f"{PREAMBLE}{set_up}\nassert firsts; firsts.clear()\n{frame}\nprint(firsts)"
    assert run(code, repository).splitlines()[-1] == "[]"


def test_compile_fills_the_cache(repository, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    run("from boxmeld.cli import main; assert main(['compile', 'nms']) == 0", repository, **cache)
    calls = "bm.NMS()(table); bm.NMS()(bm.from_yolo(np.ones((1, 6, 9), 'f'), box_format='rotated'))"
    log = run(PREAMBLE + calls, repository, **cache, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "saved" not in log


def test_arrays_files_and_the_demo_import_no_torch(repository):
    code = "from boxmeld import demo, compat; import boxmeld.compat.ensemble_boxes; demo.run()"
    assert run(f"{PREAMBLE}{code}; print('torch' in sys.modules)", repository) == "False\n"


def test_a_replaced_environment(monkeypatch, repository):
    code = f"import os; os.environ = dict(os.environ)\n{PREAMBLE}print(len(bm.NMS()(table)))"
    assert run(code, repository) == "1\n"
    monkeypatch.setattr(os, "environ", {"BOXMELD_BACKEND": "gpu"})
    with pytest.raises(bm.InputError, match="BOXMELD_BACKEND"):
        bm.ops.nms([[0, 0, 1, 1]], [1], 0.5)
