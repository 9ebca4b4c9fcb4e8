"""The same sources give the same boxes through `Ensemble` and through `files.fuse`."""

import unicodedata

import numpy as np
import pytest

import boxmeld as bm
import reference
from boxmeld import files
from scenes import VARIANTS, crowd, name_of

NAMES = [
    ["cat", "café", "TV"],
    ["tvmonitor", "Cat", "kite"],
    [unicodedata.normalize("NFD", "café")],
]
IMAGE = np.zeros((400, 400, 3), np.uint8)


def sources(seed, names):
    rng = np.random.default_rng(seed)
    return [
        bm.Detections(
            crowd(rng, 40, 2) + 200, rng.uniform(0.1, 1, 40), rng.integers(len(own), size=40)
        )
        for own in names
    ]


def through_ensemble(tables, names, method):
    models = [lambda image, table=table: table for table in tables]
    for model, own in zip(models, names, strict=True):
        model.class_names = own
    ensemble = bm.Ensemble(models, method, min_score=0, max_detections=None)
    (found,) = ensemble([IMAGE])
    return [ensemble.class_names[label] for label in found.labels], found.scores, found.boxes


def through_files(tables, names, method, put):
    read = []
    for number, (table, own) in enumerate(zip(tables, names, strict=True)):
        files.write(table.replace(image_ids=[1] * len(table)), path := put(f"{number}.json", ""))
        read.append(files.read(path, classes=put(f"{number}.names", "\n".join(own)), trust=True))
    fused = files.fuse(read, method)
    return [fused.classes[number].name for number in fused.class_numbers], fused.scores, fused.boxes


METHODS = [*VARIANTS, bm.WBF(min_votes=2), bm.WBF(min_votes=3), bm.WBF(class_agnostic=True)]


@pytest.mark.parametrize("weights", [None, (1, 3, 2), (2, 0, 1)])
@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_same_boxes(method, weights, put):
    if method.votes_needed == 3 and weights == (2, 0, 1):
        weights = (2, 1, 1)
    tables, method = sources(0, NAMES), method.replace(weights=weights)
    ours, theirs = (
        through_ensemble(tables, NAMES, method),
        through_files(tables, NAMES, method, put),
    )
    assert ours[0] == theirs[0] != []
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-4)


@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_each_class_is_merged_among_those_who_know_it(device, method):
    tables, weights = sources(1, NAMES), (1, 3, 2)
    tables = [
        table.replace(boxes=np.float32(table.boxes), scores=np.float32(table.scores))
        for table in tables
    ]
    names, scores, _ = through_ensemble(tables, NAMES, method.replace(weights=weights))
    knowers = {"cat": {0: 0, 1: 1}, "café": {0: 1, 2: 0}, "TV": {0: 2, 1: 0}, "kite": {1: 2}}
    for name, labels in knowers.items():
        own = [tables[model][tables[model].labels == labels[model]] for model in labels]
        among_them = method.replace(weights=[weights[model] for model in labels])
        rows = reference.run(among_them, [table.replace(labels=None) for table in own])
        found = scores[np.array(names) == name]
        assert found.tolist() == pytest.approx([row.score for row in rows], 1e-4)


def test_both_ask_about_a_plural(put):
    with pytest.raises(bm.InputError, match="'bus' the same class as model 1's 'buses'"):
        through_ensemble(sources(0, "ab"), [["bus"], ["buses"]], bm.WBF())
    paths = [put(f"{n}.csv", f"image,label,x1,y1,x2,y2\na,{n},0,0,9,9") for n in ("bus", "buses")]
    with pytest.raises(bm.InputError, match=r"'bus' the same class as .*'buses'.*classes='same'"):
        files.fuse([files.read(path) for path in paths])
    assert len(files.fuse([files.read(path, classes="same") for path in paths])) == 2
