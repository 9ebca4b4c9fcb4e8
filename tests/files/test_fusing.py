import csv
import json
from collections import defaultdict

import ensemble_boxes
import numpy as np
import pytest
from PIL import Image

import boxmeld as bm
from boxmeld import files

BOX = [10, 20, 40, 60]


def results(put, name, *rows, **options):
    records = [{"image_id": i, "category_id": c, "bbox": BOX, "score": s} for i, c, s in rows]
    return files.read(put(name, json.dumps(records)), **options)


def data_set(put, name, images, categories, *rows):
    content = {
        "images": [{"id": i, "file_name": n, "width": 100, "height": 200} for i, n in images],
        "categories": [{"id": id, "name": kind} for id, kind in categories],
        "annotations": [{"image_id": i, "category_id": c, "bbox": BOX} for i, c in rows],
    }
    return files.read(put(name, json.dumps(content)))


def test_equals_ensemble_boxes(put, listed):
    chance, sources = np.random.default_rng(0), []
    places = chance.uniform(0.1, 0.6, (5, 12, 2))
    boxes = np.concatenate([places, places + 0.2], 2) + chance.normal(0, 0.01, (3, 5, 12, 4))
    scores, labels = chance.random((3, 5, 12)), np.arange(12) % 3
    for source in range(3):
        lines = [
            ",".join(
                map(str, [image, labels[k], scores[source, image, k], *boxes[source, image, k]])
            )
            for image in chance.permutation(5)
            for k in range(12)
        ]
        sources.append(
            files.read(put("a.csv", "\n".join(["image,label,score,x1,y1,x2,y2", *lines])))
        )
    fused = listed(files.fuse(sources, bm.WBF(rule="avg", iou_threshold=0.55, weights=(2, 1, 1))))
    for image in range(5):
        theirs = ensemble_boxes.weighted_boxes_fusion(
            boxes[:, image], scores[:, image], [labels] * 3, weights=[2, 1, 1]
        )
        ours = np.array([row[1:] for row in fused if row[0] == image], float)
        assert ours == pytest.approx(np.column_stack(theirs[::-1]), abs=1e-5)


def test_an_empty_source_still_votes(put, listed):
    fused = files.fuse([results(put, "a.json"), results(put, "b.json", (1, 1, 0.8))])
    assert listed(fused) == [(1, "1", 0.4, 10, 20, 50, 80)]


def test_data_sets_match_by_names_not_ids(put, listed):
    first = data_set(put, "a.json", [(1, "x.jpg")], [(1, "cat"), (2, "dog")], (1, 2))
    images, categories = [(1, "y.jpg"), (2, "x.jpg")], [(1, "Dog"), (2, "owl")]
    fused = files.fuse([first, data_set(put, "b.json", images, categories, (2, 1), (1, 2))])
    assert [row[:3] for row in listed(fused)] == [(1, "dog", 1), (2, "owl", 1)]
    assert [kind.id for kind in fused.classes] == [1, 2, 3]


def test_a_repeated_class_name_still_matches(put, listed):
    first = data_set(put, "a.json", [(1, "x.jpg")], [(0, "cat"), (1, "cat")], (1, 1))
    second = data_set(put, "b.json", [(1, "x.jpg")], [(0, "cat"), (1, "cat"), (2, "o")], (1, 1))
    assert [row[:3] for row in listed(files.fuse([first, second]))] == [(1, "cat", 1)]


def test_pixels_meet_normalised_boxes_through_the_images(put, tmp_path, listed):
    coco, yolo = results(put, "a.json", (139, 1, 0.8)), put("y/000139.txt", "1 .3 .25 .4 .3 .6")
    with pytest.raises(ValueError, match=r"normalised.*pixels.*images="):
        files.fuse([coco, files.read(yolo.parent)])
    (tmp_path / "images").mkdir()
    turned = Image.Exif()
    turned[274] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "images/000139.jpg", exif=turned)
    fused = files.fuse([coco, files.read(yolo.parent, images=tmp_path / "images")])
    assert listed(fused) == [(139, "1", 0.7, 10, 20, 50, 80)]


def test_coco_s_two_numberings(put, listed):
    def sources(first=None, second=None):
        return [
            results(put, "a.json", (1, 0, 0.9), (2, 79, 0.9), classes=first),
            results(put, "b.json", (1, 1, 0.7), (2, 90, 0.7), classes=second),
        ]

    with pytest.raises(ValueError, match=r"0\.\.79 against 1\.\.90.*classes="):
        files.fuse(sources())
    named = listed(files.fuse(sources("coco80", "coco91")))
    assert [row[:3] for row in named] == [(1, "person", 0.8), (2, "toothbrush", 0.8)]
    assert len(files.fuse(sources("same", "same"))) == 4


@pytest.mark.parametrize(
    ("row", "what"), [(("street", 1, 1), "images"), ((1, "cat", 1), "classes")]
)
def test_sources_with_nothing_in_common(row, what, put):
    with pytest.raises(ValueError, match=f"none of its {what}"):
        files.fuse([results(put, "a.json", (1, 1, 1)), results(put, "b.json", row)])


def test_one_list_of_names_does_not_hide_shifted_numbers(put):
    rows = [[(image, kind, 0.9) for image in range(12)] for kind in (0, 1)]
    with pytest.raises(ValueError, match="only 0 of 12 objects"):
        files.fuse([results(put, "a.json", *own, classes="coco80") for own in rows])


def test_ids_from_the_labels(put, listed):
    labels = data_set(put, "labels.json", [(5, "val/x.jpg")], [(1, "owl"), (2, "person")])
    yolo = put("x.txt", "0 .5 .5 .2 .2\n1 .5 .5 .2 .2")
    table = files.with_ids_from(files.read(yolo, classes="coco80"), labels)
    assert [row[:2] for row in listed(table)] == [(5, "person"), (5, "bicycle")]
    assert [table.classes[number].id for number in table.class_numbers] == [2, 3]
    with pytest.raises(ValueError, match="classes="):
        files.with_ids_from(files.read(yolo), labels)


READERS = """image_id,class_name,rad_id,x_min,y_min,x_max,y_max
a,Nodule,R1,10,10,50,50
b,No finding,R1,,,,
a,Nodule,R2,10,10,50,50
a,No finding,R3,,,,
c,Nodule,R3,10,10,50,50
c,No finding,R4,,,,
b,No finding,R4,,,,
"""


def test_annotators(put, tmp_path):
    table = files.read(put("a.csv", READERS), source_column="rad_id")
    files.write(files.fuse([table]), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text().splitlines() == [
        "image_id,class_name,rad_id,x_min,y_min,x_max,y_max,score",
        "a,Nodule,fused,10.0,10.0,50.0,50.0,0.6666666667",
        "b,No finding,fused,,,,,",
        "c,Nodule,fused,10.0,10.0,50.0,50.0,0.5",
    ]
    assert len(files.fuse([table], bm.WBF(min_votes=2))) == 1
    assert files.fuse([table], bm.WBF(weights=(2, 1, 1, 3))).scores == pytest.approx([0.75, 0.25])
    with pytest.raises(ValueError, match="4 sources: R1 R2 R3 R4"):
        files.fuse([table], bm.WBF(weights=(1, 2)))
    with pytest.raises(ValueError, match="would drop every box"):
        files.fuse([files.read(tmp_path / "a.csv")], bm.WBF(min_votes=2))


def test_many_annotators_equal_a_loop_over_images(data, listed):
    path, method = data / "files/annotators_synthetic.csv", bm.WBF(iou_threshold=0.4)
    images, expected = defaultdict(lambda: defaultdict(list)), []
    for row in csv.DictReader(path.read_text().splitlines()):
        drawn = images[row["image_id"]][row["rad_id"]]
        if row["x_min"]:
            drawn.append([float(row[k]) for k in ("x_min", "y_min", "x_max", "y_max", "class_id")])
    for image, readers in images.items():
        arrays = [np.reshape(rows, (-1, 5)) for rows in readers.values()]
        merged = method(*(bm.Detections(a[:, :4], np.ones(len(a)), a[:, 4]) for a in arrays))
        for score, box in zip(merged.scores.tolist(), merged.boxes, strict=True):
            expected.append((image, round(score, 6), *box.round(6).tolist()))
    fused = listed(files.fuse([files.read(path, source_column="rad_id")], method))
    assert sorted((row[0], *row[2:]) for row in fused) == sorted(expected)


def obb(put, name, degrees, size=(800, 400), skew=0):
    """A 200 by 40 box in the middle of the image, normalised as Ultralytics writes it."""
    turn = np.exp(1j * np.radians(degrees))
    points = np.array([100 + skew + 20j, 100 - 20j, -100 - 20j, -100 + skew + 20j]) * turn
    corners = np.column_stack([points.real / size[0], points.imag / size[1]]).ravel() + 0.5
    return put(f"{name}/x.txt", "0 " + " ".join(f"{value:g}" for value in corners) + " 0.8").parent


@pytest.mark.parametrize("size", [(800, 400), (500, 500), (300, 900)])
@pytest.mark.parametrize(("angles", "mean"), [((28, 32), 30), ((89, -89), 90), ((0, 0), 0)])
def test_rotated_boxes_fuse_in_the_image_s_proportions(size, angles, mean, put, tmp_path):
    sources = [files.read(obb(put, f"s{n}", angle, size)) for n, angle in enumerate(angles)]
    files.write(files.fuse(sources), tmp_path / "out")
    fused, expected = files.read(tmp_path / "out"), files.read(obb(put, "mean", mean, size))
    assert fused.scores.tolist() == [0.8]
    gaps = abs(fused.boxes.reshape(4, 1, 2) - expected.boxes.reshape(1, 4, 2)).max(2)
    assert gaps.min(0).max() < 1e-4


def test_rotated_boxes_that_do_not_fit(put, tmp_path):
    crossed = [files.read(obb(put, "a", 45)), files.read(obb(put, "b", -45))]
    assert len(files.fuse(crossed)) == 2
    with pytest.raises(ValueError, match=r"not rectangles.*images="):
        files.fuse([crossed[0], files.read(obb(put, "c", 0, skew=20))])
    with pytest.raises(ValueError, match="upright"):
        files.fuse([crossed[0], files.read(put("x.txt", "0 .5 .5 .1 .1"))])
    with pytest.raises(ValueError, match="rotated boxes cannot be written"):
        files.write(crossed[0], tmp_path / "out", fields="label cx cy w h")


def test_class_names_match_as_in_ensembles(put, listed):
    header = "image_id,label,score,x1,y1,x2,y2\n"
    voc = put("voc.csv", header + "a,tvmonitor,0.8,1,1,90,90\na,diningtable,0.6,1,1,90,90\n")
    coco = put("coco.csv", header + "a,dining table,0.2,1,1,90,90\na,tv,0.6,1,1,90,90\n")
    fused = listed(files.fuse([files.read(voc), files.read(coco)]))
    assert [row[1:3] for row in fused] == [("tvmonitor", 0.7), ("diningtable", 0.4)]


@pytest.mark.parametrize(
    ("first", "second", "images"),
    [
        ("val/a.jpg", "/home/me/data/val/a.JPG", 1),
        ("/kaggle/input/test/a.jpg", "D:\\data\\images\\a.jpg", 1),
        ("val//a.jpg", "a", 1),
        ("val/a.jpg", "train/a.jpg", 2),
    ],
)
def test_paths_match_however_they_are_spelt(first, second, images, put):
    paths = [put("a.csv", ""), put("b.csv", "")]
    for path, name in zip(paths, (first, second), strict=True):
        path.write_text(f"image,x1,y1,x2,y2\n{name},1,1,9,9")
    assert len(files.fuse(list(map(files.read, paths))).images) == images
