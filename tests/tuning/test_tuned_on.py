"""A tuned method gets the kind of input that it was tuned on, or raises an error."""

import numpy as np
import pytest

import boxmeld as bm
from boxmeld import files
from scenes import crowd
from tuned import labelled_scenes, random_fitted

IMAGE = np.zeros((400, 400, 3), np.uint8)


@pytest.fixture(scope="module")
def real(data):
    arrays, labels = np.load(data / "candidates/yolox_nano.npz"), data / "coco/instances_40.json"
    raw = bm.Detections(*(arrays[name] for name in ("boxes", "scores", "labels", "image_ids")))
    tables = {"raw": raw, "finished": bm.NMS(0.7)(raw, max_detections=100)}
    options = {"trials": 3, "unlabelled": "skip"}
    return tables, {kind: bm.tune([own], labels, **options).method for kind, own in tables.items()}


def test_raw_and_finished_boxes_are_told_apart(real):
    tables, methods = real
    for kind, method in methods.items():
        assert method.tuned_on.sources[0].boxes == kind
        for image in np.unique(tables[kind].image_ids):  # no single image raises a false alarm
            assert len(method(tables[kind][tables[kind].image_ids == image])) > 0
    with pytest.raises(bm.InputError, match=r"raw boxes.*has been through NMS"):
        files.fuse([tables["finished"]], methods["raw"])
    with pytest.raises(bm.InputError, match=r"finished boxes.*has not been through NMS"):
        methods["finished"](tables["raw"])
    with pytest.raises(bm.InputError, match=r"cut at a score of 0.25, not 0.001"):
        methods["raw"](tables["raw"][tables["raw"].scores > 0.25])


def test_other_sources_are_refused(put):
    labels, sources = labelled_scenes(0, 12)
    paths = [put(name, "") for name in ("a.json", "b.json")]
    for table, path in zip(sources, paths, strict=True):
        files.write(table, path)
    method = bm.tune(paths, labels, trials=2).method
    with pytest.raises(bm.InputError, match=r"a.json, b.json, in that order"):
        files.fuse([files.read(path) for path in paths[::-1]], method)
    with pytest.raises(bm.InputError, match=r"2 source\(s\), but got 1"):
        method(sources[0])
    with pytest.raises(bm.InputError, match=r"as xyxy, not rotated"):
        method(*labelled_scenes(0, 12, rotated=True)[1])
    with pytest.raises(bm.InputError, match=r"run to 9"):
        method(*(own.replace(scores=own.scores * 100) for own in sources))
    with pytest.raises(bm.InputError, match=r"there are 1 model"):
        bm.Ensemble([print], method, flip=True)


def candidates():
    rng = np.random.default_rng(0)
    return bm.Detections(crowd(rng, 80, 3) + 200, rng.random(80) ** 4)


def test_an_ensemble_gives_it_its_cut_and_views():
    table, method = candidates(), random_fitted(2, views=2)
    (found,) = bm.Ensemble([lambda image: table], method, min_score=0.1)([IMAGE])
    mirrored = table.replace(boxes=table.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [400, 0, 400, 0])
    expected = method(table, mirrored)
    np.testing.assert_allclose(found.scores, expected.scores[expected.scores > 0.1], atol=1e-6)
    for options in ({"scales": (1, 2)}, {"candidate_score": 0.1}):
        with pytest.raises(bm.InputError, match=r"leave"):
            bm.Ensemble([print], method, **options)


def test_an_ensemble_finishes_boxes_for_a_method_tuned_on_files():
    table, method = candidates(), random_fitted(boxes="finished")
    (found,) = bm.Ensemble([lambda image: table], method, min_score=0)([IMAGE])
    np.testing.assert_allclose(found.scores, method(bm.NMS(0.7)(table)).scores, atol=1e-6)
