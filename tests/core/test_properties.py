"""Every method against the reference, on seeded random input, on every back end."""

import numpy as np
import pytest

import boxmeld as bm
import reference
from scenes import DEFAULTS, VARIANTS, assert_matches, assert_same, name_of, placed, source


def with_random_options(method, rng, sources, overlaps):
    options = {
        "iou_threshold": float(rng.choice([0.0, 0.2, 0.45, 0.7])),
        "overlap": str(rng.choice(overlaps)),
        "class_agnostic": bool(rng.random() < 0.3),
        "weights": [2, *rng.choice([0, 0.5, 1, 3], sources - 1)] if rng.random() < 0.6 else None,
    }
    if isinstance(method, bm.SoftNMS):
        options |= {"sigma": rng.uniform(0.2, 1), "min_score": rng.choice([0.001, 0.05, 0.3])}
    if isinstance(method, bm.WBF):
        options["min_votes"] = int(rng.integers(1, 3))
    return method.replace(**options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_upright_boxes_match_the_reference(device, method, seed):
    rng = np.random.default_rng([seed, VARIANTS.index(method)])
    sources = [source(rng, rng.integers(25), device) for _ in range(seed + 1)]
    method = with_random_options(method, rng, len(sources), ["iou", "ios", "diou"])
    limit = [None, 4][seed % 2]
    assert_matches(method(*sources, max_detections=limit), reference.run(method, sources, limit))


@pytest.mark.parametrize("overlap", ["iou", "ios", "diou", "probiou"])
@pytest.mark.parametrize("method", DEFAULTS, ids=name_of)
def test_rotated_boxes_match_the_reference(device, method, overlap):
    rng = np.random.default_rng([len(overlap), DEFAULTS.index(method)])
    sources = [source(rng, 15, device, classes=2, images=1, rotated=True) for _ in range(2)]
    method = method.replace(overlap=overlap, weights=(2, 1))
    assert_matches(method(*sources), reference.run(method, sources))


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_float64_matches_the_reference_closely(method, seed):
    rng = np.random.default_rng([seed, 64, VARIANTS.index(method)])
    options = {"dtype": "float64", "classes": seed % 3 + 1, "images": seed % 2 + 1}
    sources = [source(rng, rng.integers(120), **options) for _ in range(seed % 4 + 1)]
    method = with_random_options(method, rng, len(sources), ["iou", "diou"])
    limit = [None, 1, 7, 0, 20][seed % 5]
    output = method(*sources, max_detections=limit)
    assert output.numpy().boxes.dtype == output.numpy().scores.dtype == np.float64
    assert_matches(output, reference.run(method, sources, limit), tolerance=1e-10)


@pytest.mark.parametrize("method", DEFAULTS, ids=name_of)
def test_equal_scores_go_by_input_order(device, method):
    rng = np.random.default_rng(0)
    corners = rng.permutation(30)[:, None] * [20.0, 0, 20, 0] + [0, 0, 10, 10]
    boxes = np.vstack([corners, corners], dtype=np.float32)
    scores, labels = rng.choice([0.25, 0.5], 30).tolist() * 2, rng.integers(3, size=30).tolist() * 2
    table = placed(bm.Detections(boxes, scores, labels), device)
    assert_matches(method(table), reference.run(method, [table]))


@pytest.mark.parametrize("limit", [1, 10, 100, 700])
@pytest.mark.parametrize("method", DEFAULTS, ids=name_of)
def test_stopping_early_gives_the_start_of_the_whole_result(method, limit):
    rng = np.random.default_rng(limit)
    table = source(rng, 6000, images=1, objects=40)
    coarse = bm.Detections(table.boxes, table.scores.round(decimals=2), table.labels)
    for candidates in (table, coarse):
        assert_same(method(candidates, max_detections=limit), method(candidates)[:limit])


@pytest.mark.parametrize("method", DEFAULTS, ids=name_of)
def test_a_batch_equals_its_images_one_by_one(method, monkeypatch):
    table = source(np.random.default_rng(1), 40_000, images=50, objects=30).numpy()
    monkeypatch.setattr("boxmeld.kernels.cpu.launch.thread_count", lambda: 4)
    together = method(table, max_detections=60)
    apart = []
    for image in np.unique(table.image_ids):
        rows = np.flatnonzero(table.image_ids == image)
        output = method(table[rows], max_detections=60)
        apart.append((rows[output.indices], output.scores, output.boxes))
    for ours, theirs in zip(("indices", "scores", "boxes"), zip(*apart, strict=True), strict=True):
        assert np.array_equal(getattr(together, ours), np.concatenate(theirs))


@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_only_the_ratios_of_weights_matter(method):
    rng = np.random.default_rng(2)
    sources = [source(rng, 50) for _ in range(3)]
    small, large = (method.replace(weights=w) for w in [(0.5, 0.25, 0.125), (400, 200, 100)])
    assert_same(small(*sources), large(*sources))


def test_more_sources_than_bits_in_a_word(device):
    rng = np.random.default_rng(3)
    sources = [source(rng, 2, device, classes=1, images=1, objects=2) for _ in range(70)]
    assert_matches(bm.WBF()(*sources), reference.run(bm.WBF(), sources))


def test_labels_and_image_ids_span_all_of_int64(device):
    rng = np.random.default_rng(4)
    extremes = np.array([-(2**63), -1, 0, 2**32, 2**32 + 1, 2**63 - 1])
    for count in (60, 200):  # either side of the switch between sorts
        plain = source(rng, count, device)
        table = bm.Detections(plain.boxes, plain.scores - 0.5, *rng.choice(extremes, (2, count)))
        assert_matches(bm.NMS()(table), reference.run(bm.NMS(), [table]))
