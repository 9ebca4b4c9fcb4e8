import shutil
from functools import cache, partial
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Gives the path of a seeded .pt file for a task."""
    from adapters.seeded_yolo import YAMLS, seeded_yolo

    folder = tmp_path_factory.mktemp("weights")

    @cache
    def path_for(task):
        seeded_yolo(YAMLS[task]).save(folder / f"{task}.pt")
        return folder / f"{task}.pt"

    return path_for


@pytest.fixture
def yolo(weights):
    """Gives a fresh model for a task, at a small input size."""
    from ultralytics import YOLO

    from adapters.seeded_yolo import SIZE

    def load(task="detect"):
        model = YOLO(weights(task))
        model.overrides["imgsz"] = SIZE
        return model

    return load


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Arguments that keep val and train inside a scratch folder, and off the network."""
    import matplotlib
    from ultralytics.utils import USER_CONFIG_DIR

    font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    shutil.copy(font, USER_CONFIG_DIR / "Arial.ttf")
    monkeypatch.chdir(tmp_path)
    return {"project": str(tmp_path), "plots": False, "workers": 0}


@pytest.fixture
def unrounded_stock(monkeypatch):
    """Has stock NMS shift classes in float64, so that no pair flips, and take its time."""
    import torch
    import torchvision
    from ultralytics.utils import nms

    shift, stock = torch.tensor([7680], dtype=torch.float64), torchvision.ops.nms
    patient = partial(nms.non_max_suppression, max_wh=shift, max_time_img=60)
    monkeypatch.setattr(nms, "non_max_suppression", patient)
    monkeypatch.setattr(torchvision.ops, "nms", lambda b, s, t: stock(b, s.to(b.dtype), t))
