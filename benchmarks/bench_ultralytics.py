"""Ultralytics' post-processing, stock and with each method, on raw head outputs."""

import os
from collections import Counter
from functools import partial

os.environ.setdefault("YOLO_VERBOSE", "false")

import numpy as np
import torch
import torchvision  # noqa: F401 (with it imported, stock takes its faster NMS)
from ultralytics import YOLO
from ultralytics.utils.nms import non_max_suppression

import boxmeld as bm
import harness
from boxmeld.adapting import Postprocessor
from boxmeld_adapters.ultralytics.head import Head, Settings

METHODS = {"NMS": bm.NMS(), "Soft-NMS": bm.SoftNMS(), "WBF": bm.WBF(), "NMW": bm.NMW()}
CLASSES = 80


def real_heads() -> list[torch.Tensor]:
    model, heads = YOLO(harness.DATA / "models" / "yolox_nano_ultralytics.onnx"), []
    model(np.zeros((32, 32, 3), np.uint8))
    model.predictor.model.register_forward_hook(lambda _, __, raw: heads.append(raw.clone()))
    model(harness.DATA / "coco" / "images")
    return heads


def synthetic_head(seed: int, size: int = 640, objects: int = 8) -> torch.Tensor:
    """Anchors near an object repeat its box, with scores that fall off with the distance."""
    random = torch.Generator().manual_seed(seed)
    steps = [torch.arange(stride / 2, size, stride) for stride in (8, 16, 32)]
    points = torch.cat([torch.cartesian_prod(step, step) for step in steps])
    centres = size * torch.rand(objects, 2, generator=random)
    sides = size * (0.04 + 0.2 * torch.rand(objects, 2, generator=random))
    labels = torch.randint(5, (objects,), generator=random)
    distances, nearest = ((points[:, None] - centres) / sides).norm(dim=2).min(1)
    noise = torch.randn(len(points), 4, generator=random) * (0.02 + 0.2 * distances[:, None])
    truth = torch.cat([centres, sides], 1)[nearest]
    boxes = (truth + noise.clamp(-0.9, 0.9) * sides[nearest].repeat(1, 2)).T
    logits = torch.randn(CLASSES, len(points), generator=random) - 7 - 6 * distances.clamp(max=1)
    logits[labels[nearest], torch.arange(len(points))] = 2 - 18 * distances
    return torch.cat([boxes, logits.sigmoid()])[None]


def with_angles(head: torch.Tensor) -> torch.Tensor:
    """An angle that changes slowly with the centre, so that duplicates still overlap."""
    return torch.cat([head, torch.sin((head[:, :1] + head[:, 1:2]) / 200)], 1)


def final_rows(
    raw: torch.Tensor, task: str, settings: Settings, postprocessor: Postprocessor
) -> torch.Tensor:
    head = Head(raw, task, CLASSES, settings)
    return head.rows(head.merge(postprocessor))


def raw_to_rows(task: str, settings: Settings, overlap: str = "iou") -> dict:
    stock = partial(
        non_max_suppression,
        conf_thres=settings.conf,
        iou_thres=settings.iou,
        multi_label=settings.multi_label,
        nc=CLASSES,
        rotated=task == "obb",
    )
    ours = partial(final_rows, task=task, settings=settings)
    return {"stock": stock} | {
        name: partial(ours, postprocessor=Postprocessor(method.replace(overlap=overlap)))
        for name, method in METHODS.items()
    }


def whole_postprocess(conf: float, size: int) -> dict:
    """The call that `speed["postprocess"]` times in predict, `Results` included."""
    frame, batch = np.zeros((480, 640, 3), np.uint8), torch.empty(1, 3, size, size)
    contenders = {}
    for name, method in {"stock": None, **METHODS}.items():
        model = YOLO("yolo26n.yaml")  # it only lends its predictor
        if method is not None:
            bm.attach(model, method)
        model(frame, conf=conf, imgsz=32)
        contenders[name] = lambda raw, step=model.predictor.postprocess: step(raw, batch, [frame])
    return contenders


def report(work: str, floor: str, contenders: dict, heads: list[torch.Tensor]) -> None:
    """Head by head, as in a running model, where the tensor is still in the cache."""
    total: Counter = Counter()
    for raw in heads:
        calls = {name: partial(contender, raw) for name, contender in contenders.items()}
        total.update(harness.race(calls, rounds=3, seconds=0.004))
    stock = total.pop("stock")
    cells = [
        f"{harness.duration(seconds / len(heads))} ({harness.times(stock / seconds)})"
        for seconds in total.values()
    ]
    harness.row(work, harness.duration(stock / len(heads)), *cells, floor)


@torch.inference_mode()
def main() -> None:
    if harness.DATA:
        heads, size, inputs = real_heads(), 416, "YOLOX-Nano's real outputs on COCO images"
    else:
        heads, size = [synthetic_head(seed) for seed in range(10)], 640
        inputs = "Seeded synthetic head outputs"
    shape = " × ".join(f"{side:,}" for side in heads[0].shape[1:])
    harness.start("Ultralytics", f"{inputs} ({len(heads)} of {shape}), with made-up angles for OBB")
    harness.header("Work per image", "Stock NMS", *METHODS, "Floor")
    val, obb_val = Settings(0.001, multi_label=True), Settings(0.01, multi_label=True)
    report("raw tensor to rows, predict", "2.5×", raw_to_rows("detect", Settings(0.25)), heads)
    report("raw tensor to rows, val", "10×", raw_to_rows("detect", val), heads)
    report('`speed["postprocess"]`, conf 0.25', "", whole_postprocess(0.25, size), heads)
    floor = "NMS 2×, others 1.3×"
    report('`speed["postprocess"]`, conf 0.001', floor, whole_postprocess(0.001, size), heads)
    predict = raw_to_rows("detect", Settings(0.25))
    report("predict, nothing over `conf`", "", raw_to_rows("detect", Settings(0.999)), heads[:5])
    report("predict, half precision on the CPU", "", predict, [raw.half() for raw in heads[:5]])
    dense = [heads[0] + 0.002]
    report("val, every score over `conf`", "", raw_to_rows("detect", val), dense)
    rotated = list(map(with_angles, heads))
    report("OBB val, polygon IoU", "5×", raw_to_rows("obb", obb_val), rotated)
    report("OBB val, ProbIoU", "5×", raw_to_rows("obb", obb_val, "probiou"), rotated)


if __name__ == "__main__":
    main()
