"""Seeded inputs, and the methods to try on them."""

from importlib.util import find_spec

import numpy as np

import boxmeld as bm

RULES = ["vote", "avg", "max", "box_and_model_avg", "absent_model_aware_avg"]
DEFAULTS = [bm.NMS(), bm.SoftNMS(), bm.WBF(), bm.NMW()]
VARIANTS = [*DEFAULTS, bm.SoftNMS("linear"), *(bm.WBF(rule=rule) for rule in RULES[1:])]


def name_of(method):
    detail = getattr(method, "rule", None) or getattr(method, "decay", None)
    return type(method).__name__ + (f"-{detail}" if detail else "")


def crowd(rng, count, objects=6, rotated=False):
    """Boxes jittered around a few objects, as a detector gives them."""
    fixed = np.random.default_rng(objects)
    centres = fixed.uniform(-20, 20, (objects, 2)) * np.sqrt(objects)
    sizes, angles = fixed.uniform(15, 60, (objects, 2)), fixed.uniform(-4, 4, (objects, 1))
    which = rng.integers(objects, size=count)
    centre = centres[which] + rng.normal(0, 3, (count, 2))
    size = sizes[which] * rng.uniform(0.8, 1.2, (count, 2))
    if not rotated:
        return np.hstack([centre - size / 2, centre + size / 2])
    turns = rng.integers(-2, 3, (count, 1))
    angle = angles[which] + rng.normal(0, 0.1, (count, 1)) + turns * np.pi / 2
    return np.hstack([centre, np.where(turns % 2, size[:, ::-1], size), angle])


def source(rng, count, device="cpu", dtype="float32", classes=3, images=3, **crowd_options):
    boxes = crowd(rng, count, **crowd_options).astype(dtype)
    return placed(
        bm.Detections(
            boxes,
            rng.random(count).astype(dtype),
            rng.integers(classes, size=count) * 3 - 4,
            rng.integers(images, size=count) * 2**40 - 5,
            "rotated" if boxes.shape[1] == 5 else "xyxy",
        ),
        device,
    )


def placed(table, device):
    """As tensors, or as arrays where there is no torch."""
    return table.to(device) if find_spec("torch") else table


def layout(name, rng, count):
    """Large single-class inputs that are hard on a spatial index."""
    corner = rng.uniform(0, 25 * np.sqrt(count), (count, 2))
    size = rng.uniform(10, 60, (count, 2))
    if name == "all sizes":
        size = np.exp(rng.uniform(0, 7, (count, 1))) * rng.uniform(0.7, 1.4, (count, 2))
    elif name == "one huge":
        corner[0], size[0] = -1e3, 1e6
    elif name == "far clumps":
        corner = corner / 4 + rng.integers(3, size=(count, 1)) * 1e6
    elif name == "thin":
        axis = rng.integers(2, size=count)
        corner[np.arange(count), axis], size[np.arange(count), axis] = 0, 25 * np.sqrt(count)
    elif name == "copies":
        which = rng.integers(5, size=count)
        corner, size = corner[which], size[which]
    return np.hstack([corner, corner + size])


LAYOUTS = ["scattered", "all sizes", "one huge", "far clumps", "thin", "copies"]


def assert_matches(output, rows, tolerance=1e-5):
    """`output` is the reference's `rows`."""
    assert output.indices.tolist() == [row.index for row in rows]
    scores, boxes = [row.score for row in rows], [row.box for row in rows]
    np.testing.assert_allclose(output.numpy().scores, scores, rtol=tolerance, atol=1e-30)
    expected = np.reshape(boxes, output.boxes.shape)
    np.testing.assert_allclose(output.numpy().boxes, expected, rtol=tolerance, atol=10 * tolerance)


def assert_same(first, second, tolerance=0.0):
    for column in ("indices", "labels", "image_ids"):
        assert getattr(first, column).tolist() == getattr(second, column).tolist()
    for column in ("scores", "boxes"):
        a, b = getattr(first.numpy(), column), getattr(second.numpy(), column)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
