"""What users have stored must open in every release. Add samples here, and never change one."""

from pathlib import Path

import pytest

import boxmeld as bm
from boxmeld import files

STORED = Path(__file__).with_name("stored")
PRESETS = {
    "annotators": bm.WBF(iou_threshold=0.4, min_votes=2),
    "nms": bm.NMS(iou_threshold=0.7),
    "nmw": bm.NMW(),
    "soft_nms": bm.SoftNMS(),
    "wbf": bm.WBF(),
    "wbf_classic": bm.WBF(iou_threshold=0.55, rule="avg"),
}


@pytest.mark.parametrize(
    "name", ["results.json", "dataset.json", "boxes.csv", "kaggle.csv", "yolo"]
)
def test_stored_predictions(name, listed):
    fields = "label score x y w h" if name == "kaggle.csv" else None
    table = files.read(STORED / name, fields=fields, images=STORED / "dataset.json")
    assert listed(table.in_units(False, "")) == [(7, "1", 0.75, 10, 20, 50, 80)]


def test_stored_config():
    assert bm.Method.load(STORED / "tuned.yaml") == bm.WBF(iou_threshold=0.69, weights=(0.89, 0.64))


def test_presets(repository):
    paths = (repository / "configs").glob("*.yaml")
    assert {path.stem: bm.Method.load(path) for path in paths} == PRESETS
