"""The same real YOLOX-Nano weights, in Ultralytics and in MMDetection."""

from pathlib import Path

import pytest
import torch

pytest.importorskip("mmdet", reason="needs MMDetection beside Ultralytics")
pytest.importorskip("ultralytics", reason="needs Ultralytics beside MMDetection")
pytest.importorskip("onnxruntime", reason="Ultralytics needs it to run the ONNX weights")

import mmdet
import ultralytics
from mmdet.apis import init_detector

import boxmeld as bm


@pytest.fixture(scope="module")
def models(data):
    config = Path(mmdet.__file__).parent / ".mim/configs/yolox/yolox_nano_8xb8-300e_coco.py"
    return [
        ultralytics.YOLO(data / "models" / "yolox_nano_ultralytics.onnx"),
        init_detector(str(config), str(data / "models" / "yolox_nano_mmdet.pth"), device="cpu"),
    ]


@pytest.fixture(scope="module")
def images(data):
    return sorted((data / "coco" / "images").iterdir())[:12]


def best_overlaps(tables, others):
    """For each sure box, its best overlap with a box of its class in the other table."""
    overlaps = []
    for table, other in zip(tables, others, strict=True):
        sure = table[table.scores > 0.7]
        matches = bm.ops.box_iou(sure.boxes, other.boxes) * (sure.labels[:, None] == other.labels)
        overlaps += [max(row, default=0) for row in matches.tolist()]
    assert len(overlaps) > 10
    return torch.tensor(overlaps)


@pytest.mark.parametrize("views", [{}, {"flip": True, "scales": (1, 0.8)}, {"tiles": 416}])
def test_the_frameworks_agree_on_what_is_where(models, images, views):
    first, second = (bm.Ensemble([model], **views)(images) for model in models)
    for overlaps in (best_overlaps(first, second), best_overlaps(second, first)):
        assert overlaps.min() > 0.7  # they pad images differently, so not to the pixel
        assert overlaps.mean() > 0.9


def test_both_vote_for_every_sure_box(models, images):
    ensemble = bm.Ensemble(models, bm.WBF(min_votes=2))
    assert ensemble.class_names == models[0].names
    assert best_overlaps(bm.Ensemble(models[:1])(images), ensemble(images)).min() > 0.8
