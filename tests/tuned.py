"""Seeded labelled scenes, and fitted methods with random networks."""

import numpy as np

import boxmeld as bm
from boxmeld.fusion import rescoring
from boxmeld.fusion.tuned import Source, TunedOn


def random_fitted(sources=1, box_format="xyxy", boxes="raw", cut=0.02, views=1):
    rng, inputs = np.random.default_rng(sources), rescoring.input_count(sources)
    shapes = (inputs + 1, 10), (11, 7), (9, 1 + sources)
    matrices = [rng.normal(0, 0.1, shape) for shape in shapes]
    matrices[-1][-2, 0] = 1
    own = (
        Source(f"m{n // views}", boxes, cut, 0.1, mirrored=bool(n % views)) for n in range(sources)
    )
    return bm.Fitted(rescoring.to_text(matrices), tuned_on=TunedOn(tuple(own), views, box_format))


def labelled_scenes(seed, images, rotated=False):
    """Labels, and two sources. One draws boxes too wide, and is surest of its small mistakes."""
    rng, count = np.random.default_rng(seed), 6 * images
    truth = np.hstack([rng.uniform(100, 900, (count, 2)), rng.uniform(40, 120, (count, 2))])
    truth = np.hstack([truth, rng.uniform(-1, 1, (count, int(rotated)))])
    ids = rng.integers(3, size=count), np.arange(count) // 6
    box_format = "rotated" if rotated else "cxcywh"

    def source(noise, widening, false_score):
        boxes, false = truth.copy(), truth.copy()
        boxes[:, :4] += rng.normal(0, noise, (count, 4))
        boxes[:, 2] *= widening
        false[:, :2], false[:, 2:4] = rng.uniform(100, 900, (count, 2)), 15
        scores = [*rng.uniform(0.3, 0.9, count), *rng.uniform(0.1, false_score, count)]
        return bm.Detections(np.vstack([boxes, false]), scores, *np.tile(ids, 2), box_format)

    labels = bm.Detections(truth, np.ones(count), *ids, box_format)
    return labels, [source(1, 1.15, 1.0), source(3, 1, 0.7)]
