"""The code that runs when a model is not on the CPU, where columns are tensors, not arrays."""

import pytest
import torch

pytest.importorskip("ultralytics")

import boxmeld as bm
from adapters.seeded_torchvision import seeded_detector
from adapters.seeding import as_tensor, picture
from boxmeld.adapting import candidates
from boxmeld.core import arrays
from boxmeld.core.detections import columns_of
from boxmeld_adapters import torchvision, ultralytics

IMAGES = [picture(7), picture(8), picture(9)]


@pytest.fixture(params=["imitated", "cuda"] if torch.cuda.is_available() else ["imitated"])
def compare(request, monkeypatch):
    """Runs `outputs(device)` on the host and off it. Imitated, CPU tensors stand in for a GPU's."""

    def check(outputs):
        expected = outputs("cpu")
        assert sum(len(table) for table in expected) > 0
        device = "cpu" if request.param == "imitated" else request.param
        if device == "cpu":
            as_array = arrays.as_array
            monkeypatch.setattr(candidates, "suits_kernel", lambda tensor: False)
            monkeypatch.setattr(
                arrays, "as_array", lambda name, x: x if torch.is_tensor(x) else as_array(name, x)
            )
        else:
            monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        for table, reference in zip(outputs(device), expected, strict=True):
            assert torch.is_tensor(columns_of(table).boxes)
            assert table.device.type == device
            best = 5 if device == "cuda" else None  # a GPU's network differs in the last digits
            for name in ("boxes", "scores", "labels"):
                ours, theirs = getattr(table[:best], name).cpu(), getattr(reference[:best], name)
                torch.testing.assert_close(ours, theirs, rtol=0, atol=0.01 if best else 0)

    return check


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("task", ["pose", "obb"])
def test_ultralytics(compare, yolo, task, count):
    model = yolo(task)
    bm.attach(model, bm.WBF())

    def outputs(device):
        results = model(IMAGES[:count], device=device, classes=list(range(60)), max_det=30)
        return list(map(ultralytics.to_detections, results))

    compare(outputs)


@pytest.mark.parametrize("family", ["mask_rcnn", "fcos", "ssd"])
def test_torchvision(compare, family):
    model = seeded_detector(family)
    bm.attach(model, bm.WBF())

    def outputs(device):
        found = model.to(device)([as_tensor(image).to(device) for image in IMAGES])
        return list(map(torchvision.to_detections, torchvision.merge(bm.NMS(), found, found)))

    compare(outputs)


def test_ensemble(compare, yolo):
    models = [yolo("v8"), seeded_detector("fcos", classes=4)]
    names = [[f"thing {label}" for label in range(80)], [None, "thing 5", "other", "thing 2"]]

    def outputs(device):
        placed = [model.to(device) for model in models]
        return bm.Ensemble(placed, bm.WBF(min_votes=2), flip=True, class_names=names)(IMAGES)

    compare(outputs)
