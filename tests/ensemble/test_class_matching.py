import numpy as np
import pytest

from boxmeld.inference.labels import unite_labels


def outputs(relabelling, count):
    labels, is_wanted = relabelling(np.arange(count))
    return [
        label if wanted else None for label, wanted in zip(labels.tolist(), is_wanted, strict=True)
    ]


def test_spellings_and_placeholders():
    coco = ["person", "tv", "dining table", "couch"]
    voc = ["__background__", "Sofa", "N/A", "tvmonitor", "dining_table", "N/A", "boat"]
    names, (first, second) = unite_labels([coco, voc])
    assert names == dict(enumerate([*coco, "boat"]))
    assert outputs(first, 4) == [0, 1, 2, 3]
    assert outputs(second, 7) == [None, 3, None, 1, 2, None, 4]


def test_the_first_model_keeps_its_labels():
    names, _ = unite_labels([["__background__", "cat", "N/A"], ["dog", "cat"]])
    assert names == {1: "cat", 3: "dog"}


def test_cocos_80_and_91():
    detection = pytest.importorskip("torchvision.models.detection")
    converter = pytest.importorskip("ultralytics.data.converter")
    from ultralytics.utils import ROOT, YAML

    eighty = YAML.load(ROOT / "cfg" / "datasets" / "coco.yaml")["names"]
    ninety_one = detection.FCOS_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    names, (first, second) = unite_labels([ninety_one, eighty])
    assert sorted(names) == converter.coco80_to_coco91_class()
    assert outputs(second, 80) == converter.coco80_to_coco91_class()
    assert outputs(first, 2) == [None, 1]


def test_equal_lists_need_no_matching():
    names, (_, second) = unite_labels([["a", "A", "2"]] * 2)
    assert names == {0: "a", 1: "A", 2: "2"}
    assert outputs(second, 3) == [0, 1, 2]
    assert unite_labels([None, None])[0] == {}


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ([["cat"], None], "model 1 has no class names.*model 0 has 'cat'; model 1 has none"),
        ([["0", "1"], ["0", "1", "2"]], "model 0 has no class names"),
        ([["cat"], ["class0"]], "model 1 has no class names"),
        ([["tv", "TV monitor"], ["TV"]], "0 is 'tv' and 1 is 'TV monitor'"),
        ([["cat", "bus"], ["cat", "Buses"]], "model 0's 'bus' the same class as model 1's 'Buses'"),
        ([["person"], ["pedestrian"]], "shares no class name.*'person'.*'pedestrian'"),
    ],
)
def test_unclear_mappings_show_the_names(own, message):
    with pytest.raises(ValueError, match=message):
        unite_labels(own)


@pytest.mark.parametrize("own", [[["person"], ["plate"]], [["glass"], ["glasses"]]])
def test_given_names_confirm_what_looks_wrong(own):
    assert unite_labels(own, own)[0] == {0: own[0][0], 1: own[1][0]}


def test_given_names_rename_and_leave_out():
    own = [["person"], ["0", "1", "2"]]
    names, (_, second) = unite_labels(own, [None, {0: None, 1: "bike", 2: "person"}])
    assert names == {0: "person", 1: "bike"}
    assert outputs(second, 3) == [None, 1, 0]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([None], ValueError, "an entry for each of the 2"),
        (["cat", "dog"], TypeError, "list of names or a dict by label, not 'cat'"),
        ([None, {"cat": 0}], TypeError, "list of names or a dict by label"),
        ([None, ["cat"]], ValueError, "has 2 labels from 0, but class_names gives it 1"),
    ],
)
def test_bad_given_names(given, error, message):
    with pytest.raises(error, match=message):
        unite_labels([["cat"], ["0", "1"]], given)
