"""Applying a fitted method, against a slow version that shares no code with it."""

import pickle

import numpy as np
import pytest

import boxmeld as bm
import reference
from scenes import assert_same, source
from tuned import random_fitted


def odds(score):
    return (score + 0.002) / (1.02 - min(score, 1))


def slow(method, sources):
    """Each cluster's best input row, with its new score and box."""
    given = bm.Detections.cat(sources).numpy()
    owners = np.arange(len(sources)).repeat(list(map(len, sources)))
    fused = bm.WBF(0.7)(*sources).numpy()
    members = [
        [(fused.clusters == k) & (owners == s) for s in range(len(sources))]
        for k in range(len(fused))
    ]
    best = np.array([[given.scores[own].max(initial=0) for own in row] for row in members])
    *hidden, last = (np.array([line.split() for line in own], float) for own in method.network)
    is_rotated, results = given.box_format == "rotated", {}
    for k, (box, score) in enumerate(zip(fused.boxes.astype(float), fused.scores, strict=True)):
        image = np.flatnonzero(fused.image_ids == fused.image_ids[k])
        ious = {j: reference.overlap(box, fused.boxes[j]) for j in image if j != k}
        alike = [j for j in ious if fused.labels[j] == fused.labels[k]]
        near = {j: ious[j] for j in alike if ious[j] > 0.1}
        outlines = [reference.polygon(b).bounds if is_rotated else b for b in fused.boxes[image]]
        envelope = np.prod(np.max(outlines, 0)[2:] - np.min(outlines, 0)[:2])
        width, height = box[2:4] if is_rotated else box[2:] - box[:2]
        rivals = [fused.scores[j] for j in image[:64] if ious.get(j, 0) > 0.7 and j not in alike]
        x = [
            (score + 1e-5) / (1.00001 - score),
            1 + sum(j < k for j in alike),
            width * height / envelope + 1e-5,
            1 + max((o for j, o in near.items() if j < k), default=0),
            1 + max((o * fused.scores[j] for j, o in near.items() if j < k), default=0),
            odds(max(rivals, default=0)),
        ]
        offsets = np.zeros((len(sources), len(box)))
        for s, own in enumerate(members[k]):
            around = max([best[k, s], *(best[j, s] for j, o in near.items() if o > 0.5)])
            beside = max((best[j, s] * o * o for j, o in near.items()), default=0)
            x += [odds(best[k, s]), given.scores[own].sum() + 0.002, own.sum() + 1]
            x += [odds(around), odds(beside)]
            if own.any():
                boxes = [
                    reference.respelt(b, box[4]) if is_rotated else b for b in given.boxes[own]
                ]
                offsets[s] = np.average(boxes, 0, given.scores[own]) - box
        values = x = np.log(x)
        for layer in hidden:
            values = np.maximum(np.append(values, 1) @ layer, 0)
        logit, *shares = np.append(values, [x[0], 1]) @ last
        side = np.sqrt(width * height)
        most = np.array([side, side, width, height, 1] if is_rotated else [width, height] * 2) / 4
        results[fused.indices[k]] = (
            1 / (1 + np.exp(-logit)),
            box + (shares @ offsets).clip(-most, most),
        )
    return results


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("count", "size", "options"),
    [
        (1, 90, {}),
        (3, 60, {}),
        (2, 200, {"images": 1, "classes": 1, "objects": 150}),
        (2, 25, {"rotated": True, "images": 2}),
    ],
)
def test_equals_the_slow_version(count, size, options, dtype):
    rng = np.random.default_rng(size)
    sources = [source(rng, size, dtype=dtype, **options) for _ in range(count)]
    method = random_fitted(count, sources[0].box_format, cut=0)
    output, expected = method(*sources).numpy(), slow(method, sources)
    assert sorted(output.indices) == sorted(expected)
    scores, boxes = zip(*map(expected.get, output.indices), strict=True)
    np.testing.assert_allclose(output.scores, scores, atol=2e-5)
    np.testing.assert_allclose(output.boxes, boxes, atol=2e-3)
    assert np.lexsort((-output.scores, output.image_ids)).tolist() == list(range(len(output)))
    limited = method(*sources, max_detections=2).numpy()
    is_first = np.arange(len(output)) - output.image_ids.searchsorted(output.image_ids) < 2
    assert_same(limited, output[is_first])


def test_units_and_origin_do_not_matter():
    table, method = source(np.random.default_rng(0), 80, dtype="float64").numpy(), random_fitted()
    moved = method(table.replace(boxes=table.boxes / 100 + 8_500_000))
    np.testing.assert_allclose(moved.scores, method(table).scores, atol=1e-4)


def test_it_is_a_value_like_any_other(device, tmp_path):
    method, table = random_fitted(), source(np.random.default_rng(0), 40, device)
    (tmp_path / "a.yaml").write_text(method.to_yaml())
    assert method.to_yaml().startswith("type: fitted\nversion: 2\ntuned_on:")
    assert {bm.Method.load(tmp_path / "a.yaml"), pickle.loads(pickle.dumps(method))} == {method}
    output = method(table.replace(fields={"row": np.arange(40)})).numpy()
    assert output.fields["row"].tolist() == output.indices.tolist()
    assert (output.clusters >= 0).tolist() == (table.numpy().scores >= 0.02).tolist()
    assert len(method(table[:0])) == 0
    assert len(method.replace(class_agnostic=True)(table)) < len(output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-200], "cut off|not whole"),
        (lambda text: text.replace("version: 2", "version: 3"), "needs a newer boxmeld"),
        (lambda text: text.replace("boxes: raw", "boxes: rare"), "'rare'.*tuned_on"),
        (lambda text: text.replace("weights: null", "weights: [1]"), "learnt its weights"),
        (lambda text: "type: fitted", "comes from tune"),
    ],
)
def test_a_damaged_config(change, message, put):
    with pytest.raises(bm.InputError, match=message):
        bm.Method.load(put("a.yaml", change(random_fitted().to_yaml())))
