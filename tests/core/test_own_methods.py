"""A third party's method."""

import pickle
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

import boxmeld as bm
from boxmeld import files
from boxmeld.adapting import Postprocessor

BOXES = [[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 22, 22]]
TABLE = bm.Detections(BOXES, [0.5, 0.6, 0.9], image_ids=[0] * 3, fields={"row": [0, 1, 2]})


class LargeOnly(bm.Method, frozen=True):
    min_width: float = 5.0

    def merge(self, pool, max_detections):
        table = pool.detections
        pool = pool.changed(scores=table.scores * pool.weights)
        return pool.keep(table.boxes[:, 2] - table.boxes[:, 0] > self.min_width, max_detections)


class TightNMS(bm.NMS, frozen=True):
    iou_threshold: float | None = 0.95


def test_it_works_wherever_a_method_does():
    method = LargeOnly()
    for output in (
        method(TABLE),
        Postprocessor(method)(TABLE),
        bm.Ensemble([lambda image: TABLE], method)([np.zeros((30, 30, 3), np.uint8)])[0],
        files.fuse([TABLE], method).detections,
    ):
        assert output.fields["row"].tolist() == [1, 0]
    weighted = LargeOnly(weights=(1, 2))(TABLE, TABLE, max_detections=3)
    assert weighted.scores.tolist() == [0.6, 0.5, 0.3]
    assert weighted.clusters.tolist() == [-1, 2, -1, 1, 0, -1]


@pytest.mark.parametrize("method", [LargeOnly(3.0), TightNMS()])
def test_configs_know_it(method, tmp_path):
    (tmp_path / "own.yaml").write_text(method.to_yaml())
    assert bm.Method.load(tmp_path / "own.yaml") == method == pickle.loads(pickle.dumps(method))
    assert method.to_dict()["type"] in ("large_only", "tight_nms")


def test_its_fields_are_parsed():
    assert bm.Method.from_dict({"type": "LargeOnly", "min_width": "1e1"}) == LargeOnly(10.0)
    with pytest.raises(bm.InputError, match=r"Expected `float`.*min_width"):
        bm.Method.from_dict({"type": "LargeOnly", "min_width": "wide"})


def test_an_entry_point_finds_it_unimported(monkeypatch):
    offer = SimpleNamespace(name="far_away", load=lambda: LargeOnly)
    monkeypatch.setattr(metadata, "entry_points", lambda group: [offer])
    assert bm.Method.from_dict({"type": "far_away"}) == LargeOnly()


def test_it_cannot_take_a_name_or_go_round_merge():
    with pytest.raises(bm.InputTypeError, match="already know a method WBF"):

        class WBF(bm.Method, frozen=True):
            pass

    class Bypass(bm.NMS, frozen=True):
        def __call__(self, *sources, max_detections=None):
            return sources[0]

    with pytest.raises(bm.InputTypeError, match="override merge"):
        bm.Ensemble([print], Bypass())
