"""Fields, clusters and lists, none of which needs torch."""

import numpy as np
import pytest

import boxmeld as bm
from scenes import DEFAULTS, name_of, source

A, NEAR_A, B = [0, 0, 10, 10], [0, 0, 10, 9], [50, 50, 60, 60]


def tagged(table, start=0):
    rows = np.arange(start, start + len(table))
    fields = {"row": rows, "name": [f"box {n}" for n in rows], "grid": np.tile(rows, (2, 3, 1)).T}
    return table.replace(fields=fields)


@pytest.mark.parametrize("method", DEFAULTS, ids=name_of)
def test_fields_follow_the_best_member(device, method):
    rng = np.random.default_rng(0)
    first, second = tagged(source(rng, 25, device)), tagged(source(rng, 20, device), 25)
    output = method(first, first[:0], second, max_detections=6).numpy()
    assert output.fields["row"].tolist() == output.indices.tolist()
    assert output.fields["name"].tolist() == [f"box {row}" for row in output.indices]
    assert output.fields["grid"][:, 2, 1].tolist() == output.indices.tolist()
    assert output.clusters[output.indices].tolist() == list(range(len(output)))
    assert len(output.clusters) == 45


def test_clusters():
    first, second = bm.Detections([B, A], [0.4, 0.9]), bm.Detections([NEAR_A], [0.8])
    fused = bm.WBF()(first, second)
    assert fused.clusters.tolist() == [1, 0, 0]
    assert fused[1:].clusters.tolist() == [0, -1, -1]
    assert bm.WBF(min_votes=2)(first, second).clusters.tolist() == [-1, 0, 0]
    assert bm.NMW(weights=(0, 1))(first, second).clusters.tolist() == [-1, -1, 0]
    assert bm.NMS()(first, second).clusters.tolist() == [1, 0, -1]
    assert bm.WBF()(first[:0]).clusters.tolist() == []
    assert first.clusters is None


def test_fields_are_indexed_and_joined():
    outlines = [[1, 2], [3], []]
    table = bm.Detections([A, B, A], [0.1, 0.2, 0.3], fields={"outline": outlines})
    for rows, expected in ((1, [[3]]), ([2, 0], [[], [1, 2]]), (table.scores < 0.15, [[1, 2]])):
        assert table[rows].fields["outline"].tolist() == expected
    joined = bm.Detections.cat([table[:1], bm.Detections([], []), table[1:]])
    assert joined.fields["outline"].tolist() == outlines


def test_fields_that_do_not_fit():
    def table(**fields):
        return bm.Detections([A], [0.5], fields=fields)

    with pytest.raises(bm.InputError, match="field 'track' must have a row for each of the 1"):
        table(track=[1, 2])
    with pytest.raises(bm.InputError, match="only some sources have 'track'"):
        bm.WBF()(table(track=[1]), table())
    for other in (["one"], [[1, 2]]):
        with pytest.raises(bm.InputError, match="cannot join the rows of field 'track'"):
            bm.WBF()(table(track=[1]), table(track=other))
    with pytest.raises(bm.InputTypeError, match="dict from names"):
        bm.Detections([A], [0.5], fields=[[1]])


def test_map_coordinates_keep_their_digits():
    boxes = [[412000.0, 8500000.0, 412000.4, 8500000.4]] * 2
    assert bm.ops.nms(boxes, [0.9, 0.8], 0.5).tolist() == [0]
    assert bm.ops.box_iou(boxes, boxes)[0, 1] == 1
    assert bm.WBF()(bm.Detections(boxes, np.float32([0.9, 0.8]))).boxes.tolist() == boxes[:1]
    whole = np.array([[412000, 85000001, 412003, 85000004]] * 2)
    assert bm.ops.nms(whole, [0.9, 0.8], 0.5).tolist() == [0]


@pytest.mark.parametrize("seed", range(5))
def test_classes_that_meet_are_decided_by_vote(device, seed):
    rng, weights = np.random.default_rng(seed), (1, 3, 2)
    sources = [source(rng, 20, device, objects=3, images=2) for _ in weights]
    fused = bm.WBF(class_agnostic=True, weights=weights)(*sources, max_detections=5).numpy()
    given = bm.Detections.cat(sources).numpy()
    for row, label in enumerate(fused.labels):
        best = {}
        for member in np.flatnonzero(fused.clusters == row):
            key, vote = (given.labels[member], member // 20), given.scores[member]
            best[key] = max(best.get(key, 0), vote * weights[member // 20])
        votes = {kind: sum(v for (k, _), v in best.items() if k == kind) for kind, _ in best}
        assert label == max(votes, key=votes.get)
