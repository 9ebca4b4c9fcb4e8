"""What must hold on every supported release of Ultralytics. CI runs this file on several."""

from pathlib import Path

import numpy as np
import pytest
import torch

pytest.importorskip("ultralytics")

import torchvision  # noqa: F401 (with it, stock NMS breaks ties in a fixed way)
import ultralytics
from PIL import Image
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionValidator

import boxmeld as bm
from adapters.seeded_yolo import SIZE, seeded_yolo
from adapters.seeding import picture
from boxmeld_adapters.ultralytics import to_detections, to_results

IMAGES = [picture(7, SIZE, SIZE), picture(8, SIZE, SIZE)]
HAS_YOLO26 = Path(ultralytics.__file__).with_name("cfg").joinpath("models/26").exists()
WITH_TWO_HEADS = ["yolo26n", "yolo26n-seg", "yolo26n-pose", "yolo26n-obb"] if HAS_YOLO26 else []


def seeded(name="yolov8n"):
    model = seeded_yolo(f"{name}.yaml")
    model.overrides["imgsz"] = SIZE
    model.model.kpt_shape = 17, 3  # older releases set it only in training
    return model


@pytest.fixture
def data_set(tmp_path):
    """Two images, labelled with a model's own best boxes."""

    def labelled_by(model):
        for folder in ("images", "labels"):
            (tmp_path / folder).mkdir()
        for number, image in enumerate(IMAGES):
            Image.fromarray(image).save(path := tmp_path / f"images/{number}.png")
            model(path, max_det=8)[0].save_txt(tmp_path / f"labels/{number}.txt")
        (tmp_path / "data.yaml").write_text(
            f"{{path: {tmp_path}, train: images, val: images, nc: 80}}"
        )
        return str(tmp_path / "data.yaml")

    return labelled_by


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-seg", "yolov8n-pose"])
def test_nms_equals_stock(name):
    model = seeded(name)
    stock = model(IMAGES, agnostic_nms=True)
    with bm.attach(model, bm.NMS()):
        ours = model(IMAGES, agnostic_nms=True)
    assert len(stock[0]) > 0
    for a, b in zip(ours, stock, strict=True):
        for part in ("boxes", "masks", "keypoints"):
            if getattr(b, part) is not None:
                assert torch.equal(getattr(a, part).data, getattr(b, part).data)


@pytest.mark.parametrize("name", ["yolov8n-obb", "yolov10n", *WITH_TWO_HEADS])
def test_the_readme_s_example(name):
    model = seeded(name)
    stock = to_detections(model(IMAGES[0], conf=0.1)[0])
    with bm.attach(model, bm.SoftNMS()):
        soft = to_detections(model(IMAGES[0], conf=0.1)[0])
    assert soft.scores[0] == pytest.approx(float(stock.scores[0]), abs=1e-5)
    assert bm.ops.box_iou(soft.boxes[:3], stock.boxes[:3], box_format=soft.box_format).max() > 0.99
    assert soft.scores.tolist() != stock.scores.tolist()
    assert to_detections(model(IMAGES[0], conf=0.1)[0]).scores.tolist() == stock.scores.tolist()


@pytest.mark.parametrize("name", ["yolov8n", *WITH_TWO_HEADS[:1]])
def test_validation_and_tracking(name, data_set, runs):
    model = seeded(name)
    options = {"data": data_set(model), "imgsz": SIZE, "rect": False, **runs}
    stock = model.val(**options).box.map50
    with bm.attach(model, bm.NMS(1.0 if name == "yolo26n" else None)):
        assert model.val(**options).box.map50 == pytest.approx(stock, abs=0.15)
    with bm.attach(model, bm.SoftNMS(min_score=1)):
        assert model.val(**options).box.map50 == 0 < stock
    bm.attach(model, bm.WBF())
    assert model.track(IMAGES[0], tracker="bytetrack.yaml", conf=0.1)[0].boxes.id is not None


@pytest.mark.parametrize(
    "name", ["yolov8n", "yolov8n-obb", "yolov8n-seg", "yolov8n-pose", *WITH_TWO_HEADS[:1]]
)
def test_ensemble(name):
    model = seeded(name)
    ensemble = bm.Ensemble([model], bm.NMS(0.7))
    (found,) = ensemble([IMAGES[0]])
    stock = to_detections(model(IMAGES[0][..., ::-1].copy())[0])
    assert found.scores[0] == pytest.approx(float(stock.scores[0]), abs=1e-4)
    assert (found.masks is not None, found.keypoints is not None) == ("seg" in name, "pose" in name)
    assert len(to_results(found, IMAGES[0], ensemble.class_names)) == len(found)


def without(label, base):
    class Editing(base):
        def postprocess(self, preds, *args, **kwargs):
            raw = preds[0].clone()
            raw[:, 4 + label] = 0
            return super().postprocess(raw, *args, **kwargs)

    return Editing


def test_a_postprocess_that_edits_the_head_is_served(data_set, runs):
    model = seeded()
    options = {"data": data_set(model), "imgsz": SIZE, "rect": False, **runs}
    label = int(model(IMAGES[0])[0].boxes.cls.mode().values)
    model.predictor, kind = None, without(label, DetectionPredictor)
    expected = model.predict(IMAGES[0], predictor=kind, agnostic_nms=True)[0].boxes.data
    with bm.attach(model, bm.NMS()):
        assert torch.equal(model(IMAGES[0], agnostic_nms=True)[0].boxes.data, expected)
        assert type(model.predictor) is kind
        edited = model.val(validator=without(label, DetectionValidator), **options).box
        assert edited.maps[label] == 0 or label not in edited.ap_class_index
    (found,) = bm.Ensemble([model])([IMAGES[0][..., ::-1]])
    assert len(found) > 0
    assert label not in found.labels


def test_a_postprocess_with_its_own_nms_is_refused():
    class Direct(DetectionPredictor):
        def postprocess(self, *args, **kwargs):
            return DetectionPredictor.postprocess(self, *args, **kwargs)

    model = seeded()
    bm.attach(model, bm.WBF())
    with pytest.raises(bm.InputError, match="never calls super"):
        model.predict(IMAGES[0], predictor=Direct)


def test_an_ensemble_honours_a_model_s_classes():
    limited, other = seeded(), seeded()
    (everything,) = bm.Ensemble([other], max_detections=None)([IMAGES[0]])
    limited.overrides["classes"] = [label := int(everything.labels[0])]
    (found,) = bm.Ensemble([limited], max_detections=None)([IMAGES[0]])
    assert found.scores.tolist() == everything[everything.labels == label].scores.tolist()
    (both,) = bm.Ensemble([limited, other], max_detections=None)([IMAGES[0]])
    others = (table[table.labels != label].scores for table in (both, everything))
    np.testing.assert_allclose(*others, atol=1e-5)  # it does not vote against them
