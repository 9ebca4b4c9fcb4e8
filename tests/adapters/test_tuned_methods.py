"""An attached tuned method gets the candidates that `tune` saw, whatever the model's thresholds."""

import shlex
from pathlib import Path

import pytest
import torch

pytest.importorskip("ultralytics")

import boxmeld as bm
from adapters.seeded_torchvision import seeded_detector
from adapters.seeding import as_tensor, picture
from boxmeld import files
from boxmeld.cli import main
from boxmeld_adapters import torchvision, ultralytics
from tuned import random_fitted

IMAGE = picture(7, 96, 96)


def assert_close(found, expected, tolerance):
    assert len(found) == len(expected) > 0
    torch.testing.assert_close(found.scores, expected.scores, rtol=0, atol=tolerance)


@pytest.mark.parametrize("task", ["detect", "segment", "obb"])
def test_ultralytics(yolo, task):
    model, box_format = yolo(task), "rotated" if task == "obb" else "xyxy"
    method = random_fitted(box_format=box_format, cut=0.2)
    model(IMAGE)
    raw = model.predictor.model(model.predictor.preprocess([IMAGE]))[0]
    raw = raw[0] if task == "segment" else raw
    candidates = bm.from_yolo(raw, 0.2, multi_label=True, class_count=80, box_format=box_format)
    expected = method(candidates)
    bm.attach(model, method)
    found = ultralytics.to_detections(model(IMAGE, conf=0.4)[0])
    assert_close(found, expected[expected.scores > 0.4], 1e-6)


@pytest.mark.parametrize("boxes", ["raw", "finished"])
@pytest.mark.parametrize("family", ["faster_rcnn", "fcos", "ssd"])
def test_torchvision(family, boxes):
    model, method = seeded_detector(family), random_fitted(boxes=boxes, cut=0.03)
    owner = getattr(model, "roi_heads", model)
    owner.score_thresh, owner.nms_thresh, owner.detections_per_img = 0.2, 0.7, 50
    (expected,) = bm.Ensemble([model], method, min_score=0.2, max_detections=50)([IMAGE])
    bm.attach(model, method)
    assert_close(torchvision.to_detections(model([as_tensor(IMAGE)])[0]), expected, 1e-2)
    assert owner.score_thresh == 0.2


def test_one_model_cannot_stand_for_several_sources(yolo):
    for method in (random_fitted(2), random_fitted(2, views=2)):
        with pytest.raises(bm.InputError, match=r"one source in one view: use boxmeld\.Ensemble"):
            bm.attach(yolo(), method)


def test_from_a_model_to_a_config_and_back(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, images = data / "models/yolox_nano_ultralytics.onnx", data / "coco/images"
    labels = data / "coco/instances_40.json"

    def run(command):
        assert main(shlex.split(command)) == 0
        return capsys.readouterr().out

    options = f"--labels {labels} --trials 8"
    out = run(f"tune {model} --source {images} --flip --save-candidates raw {options} -o a.yaml")
    assert all(word in out for word in ("mirrored, NMS", "Default", "Searched", "Fitted", "F1"))
    saved = " ".join(map(str, sorted(Path("raw").iterdir())))
    run(f"tune {saved} {options} -o b.yaml")
    assert bm.Method.load("a.yaml").tuned_on == bm.Method.load("b.yaml").tuned_on
    run(f"fuse {saved} --config a.yaml --max-detections 300 -o fused.json")
    run(f"predict {model} --source {images} --config a.yaml --conf 0 -o live.csv")
    fused, live = (
        files.evaluate(files.read(n), files.read(labels)) for n in ("fused.json", "live.csv")
    )
    assert live.mAP == pytest.approx(fused.mAP, abs=0.02)
    assert live.mAP > 28
