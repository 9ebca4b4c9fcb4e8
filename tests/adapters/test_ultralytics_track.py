import numpy as np
import pytest
import torch

pytest.importorskip("ultralytics")
pytest.importorskip("lap")

from ultralytics.trackers.track_tracker import TRACKTRACK
from ultralytics.utils import ROOT, YAML

import boxmeld as bm
from adapters.seeding import picture
from boxmeld_adapters.ultralytics import Callback

pytestmark = pytest.mark.usefixtures("unrounded_stock")

FRAMES = [np.roll(picture(7, 96, 96), step, 1) for step in (0, 0, 1, 1)]


@pytest.fixture
def tracker(tmp_path):
    """Gives arguments for a tracker with thresholds that suit an untrained model."""

    def arguments(name, **changes):
        config = YAML.load(ROOT / "cfg" / "trackers" / f"{name}.yaml")
        config |= {"track_high_thresh": 0.35, "new_track_thresh": 0.4, "gmc_method": None}
        YAML.save(tmp_path / f"{name}.yaml", config | changes)
        return {"tracker": str(tmp_path / f"{name}.yaml"), "persist": True, "conf": 0.3, "iou": 0.5}

    return arguments


@pytest.fixture
def recovered(monkeypatch):
    """The (cxcywh, scores, classes) that TrackTrack gets from its looser pass, frame by frame."""
    seen, stock = [], TRACKTRACK.update

    def update(self, results, *args, dets_del=None, **kwargs):
        seen.append(dets_del)
        return stock(self, results, *args, dets_del=dets_del, **kwargs)

    monkeypatch.setattr(TRACKTRACK, "update", update)
    return seen


def follow(model, arguments, frames=FRAMES):
    results = [model.track(frame, **arguments)[0] for frame in frames]
    return [(result.obb or result.boxes).data for result in results]


@pytest.mark.parametrize(
    ("task", "name", "with_reid"),
    [
        ("detect", "bytetrack", False),
        ("detect", "botsort", True),
        ("detect", "tracktrack", False),
        ("detect", "tracktrack", True),
        ("segment", "botsort", True),
        ("pose", "tracktrack", False),
    ],
)
def test_nms_tracks_as_stock(yolo, tracker, recovered, task, name, with_reid):
    arguments = tracker(name, with_reid=with_reid, model="auto")
    stock, stock_recovered = follow(yolo(task), arguments), recovered.copy()
    assert stock[-1].shape[0] > 0
    assert stock[-1].shape[1] == 7  # with track ids
    model = yolo(task)
    bm.attach(model, bm.NMS())
    recovered.clear()
    torch.testing.assert_close(follow(model, arguments), stock, rtol=0, atol=0)
    np.testing.assert_equal(recovered, stock_recovered)


@pytest.mark.parametrize("name", ["bytetrack", "botsort", "tracktrack"])
def test_fused_obb_keep_their_ids(yolo, tracker, name):
    model = yolo("obb")
    bm.attach(model, bm.WBF())
    *_, before, after = follow(model, tracker(name), FRAMES[:1] * 4)
    assert after.shape[1] == 8
    assert set(before[:, 5].tolist()) == set(after[:, 5].tolist()) != set()


def test_reid_features_follow_the_best_member(yolo, tracker):
    def before_tracking(method):
        model, seen = yolo(), []
        model.add_callback("on_predict_postprocess_end", lambda host: seen.extend(host.results))
        if method:
            bm.attach(model, method)
        model.track(FRAMES[0], **tracker("botsort", with_reid=True, model="auto") | {"iou": 1.0})
        return seen[0]

    candidates, fused = before_tracking(None), before_tracking(bm.WBF())
    assert 0 < len(fused) < len(candidates)
    for row, features in zip(fused.boxes.data, fused.feats, strict=True):
        is_member = (candidates.feats == features).all(1)
        assert row[4:].tolist() in candidates.boxes.data[is_member, 4:].tolist()


def test_tracktrack_does_not_recover_the_boxes_that_wbf_moved(yolo, tracker, recovered):
    model = yolo()
    bm.attach(model, bm.NMS(iou_threshold=0.95))
    loose = model(FRAMES[0], conf=0.3)[0]
    bm.attach(model, bm.WBF(iou_threshold=0.4))
    fused = model(FRAMES[0], conf=0.3)[0]
    follow(model, tracker("tracktrack"), FRAMES[:1])
    assert 0 < len(recovered[0][1]) <= len(loose) - len(fused)


@pytest.mark.parametrize("route", ["attach", "add_callback"])
def test_switching_while_tracktrack_runs(yolo, tracker, recovered, route):
    arguments, early, late = tracker("tracktrack"), yolo(), yolo()
    bm.attach(early, bm.WBF())
    follow(early, arguments, FRAMES[:1])
    follow(late, arguments, FRAMES[:1])
    (running,) = late.predictor.trackers
    if route == "attach":
        bm.attach(late, bm.WBF())
    else:
        late.add_callback("on_predict_start", Callback(bm.WBF()))
    follow(late, arguments, FRAMES[:1])
    assert late.predictor.trackers == [running]
    assert len(recovered[0][1]) != len(recovered[1][1])
    np.testing.assert_equal(recovered[2], recovered[0])

    follow(late, arguments | {"persist": False}, FRAMES[:1])  # the tracker wraps anew
    np.testing.assert_equal(recovered[3], recovered[0])
    assert torch.equal(late(FRAMES[0])[0].boxes.data, early(FRAMES[0])[0].boxes.data)
