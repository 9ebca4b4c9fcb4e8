"""COCO mAP of YOLOX-Nano through MMDetection's tools/test.py, stock and with each method.

Needs MMDetection and BOXMELD_DATA. Takes a few minutes on a CPU.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import mmdet

import harness

SHIPPED = Path(mmdet.__file__).parent / ".mim"
CONFIGS = Path(__file__).resolve().parents[1] / "configs" / "mmdet"
STOCK = SHIPPED / "configs" / "yolox" / "yolox_nano_8xb8-300e_coco.py"
TTA = CONFIGS / "yolox_nano_tta_wbf.py"
HOOK = "default_hooks.boxmeld.type=boxmeld_adapters.mmdet.BoxmeldHook"
NMS = "model.test_cfg.nms"
STOCK_TTA = [
    "tta_model.type=DetTTAModel",
    "tta_model.tta_cfg.nms.type=nms",
    "tta_model.tta_cfg.nms.iou_threshold=0.65",
]

RUNS = {
    "stock NMS at 0.65": (STOCK, []),
    "`boxmeld.NMS` at 0.65": (STOCK, [HOOK, f"{NMS}.type=boxmeld.NMS"]),
    "stock Gaussian Soft-NMS": (STOCK, [f"{NMS}.type=soft_nms", f"{NMS}.method=gaussian"]),
    "`boxmeld.SoftNMS`": (STOCK, [HOOK, f"{NMS}.type=boxmeld.SoftNMS"]),
    "`boxmeld.WBF` at 0.6": (CONFIGS / "yolox_nano_wbf.py", []),
    "`boxmeld.NMW` at 0.55": (
        STOCK,
        [HOOK, f"{NMS}.type=boxmeld.NMW", f"{NMS}.iou_threshold=0.55"],
    ),
    "six views, stock `DetTTAModel`": (TTA, [*STOCK_TTA, "--tta"]),
    "six views, `BoxmeldTTAModel`": (TTA, ["--tta"]),
    "the same with `candidates=False`": (TTA, ["tta_model.tta_cfg.candidates=False", "--tta"]),
}


def evaluate(data: Path, config: Path, options: list[str]) -> list[float]:
    """mAP, AP50 and AP75 in percent."""
    annotations = data / "coco" / "instances_40.json"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *(sys.executable, SHIPPED / "tools" / "test.py", config),
            *(data / "models" / "yolox_nano_mmdet.pth", "--work-dir", folder, "--cfg-options"),
            f"test_dataloader.dataset.ann_file={annotations}",
            f"test_dataloader.dataset.data_prefix.img={data / 'coco' / 'images'}",
            f"test_evaluator.ann_file={annotations}",
            "test_dataloader.num_workers=0",
            "test_dataloader.persistent_workers=False",
            *options,
        ]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    figures = re.findall(r"coco/bbox_mAP(?:_50|_75)?: ([\d.]+)", run.stdout)
    return [100 * float(figure) for figure in figures[-3:]]


def main() -> None:
    if harness.DATA is None:
        sys.exit("set BOXMELD_DATA to the folder that holds coco/ and models/")
    print("\n## YOLOX-Nano through tools/test.py, on 40 COCO images\n")
    harness.header("Post-processing", "mAP", "AP50", "AP75")
    for name, (config, options) in RUNS.items():
        figures = evaluate(harness.DATA.resolve(), config, options)
        harness.row(name, *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    main()
