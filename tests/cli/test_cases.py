"""Inputs after real users' files, in cases/, that once gave a wrong answer without a word."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

YOLO = 'fuse labels.json --output-fields "label cx cy w h" -o out'
KAGGLE = '--fields "label score x1 y1 x2 y2"'
DOTA = 'fuse labels --fields "x1 y1 x2 y2 x3 y3 x4 y4 label _"'

OUTPUTS = {  # the command, and the rows of out.csv
    "apostrophes": (
        'fuse sub.csv --fields "x y w h score"',
        "-0Xyz_abc,1 10 20 20 0.9 | b,-1.5 10 20 20 0.9 | '=HYPERLINK(A1),1 1 5 5 0.5",
    ),
    "bbox-list-column": ("fuse train.csv", 'plot_a,200,100,"[10, 20, 50, 40]",farm,1'),
    "dota-header": (DOTA, "a,barge,1,10,10,50,10,50,30,10,30"),
    "headerless-csv": (
        'fuse boxes.csv --fields "image x1 y1 x2 y2 label"',
        "shed_1.jpg,12,20,60,80,barrel,1 | shed_1.jpg,70,22,110,90,crate,1 | shed_2.jpg,,,,,,",
    ),
    "id-is-a-row-number": (
        "fuse a.csv b.csv",
        "1,a.jpg,cat,0.45,10,10,110,110 | 1,b.jpg,cat,0.45,12,10,110,110",
    ),
    "image-sizes-differ": ("fuse a.csv b.csv", "a.jpg,cat,0.9,100,100,200,200,640,480"),
    "minority-class-wins": (
        "fuse a.csv --source-column who --class-agnostic --min-votes 2",
        "a,dog,fused,0.333333,0.333333,50,50,1",
    ),
    "mot-txt": (
        'fuse det.txt --fields "_ _ x y w h score _ _ _"',
        "1,0,0.9,20.5,30,60.5,110 | 2,0,0.8,22,31,62,111",
    ),
    "no-finding-as-normalised": (
        f"fuse a.csv b.csv {KAGGLE} --images images",
        "s1,3 0.4 20 20 80 60 14 0.05 0 0 1 1 | s2,14 0.95 0 0 1 1",
    ),
    "obb-json": ("fuse pred.json", "a,1,0.9,30,45,70,45,70,55,30,55"),
    "path-spellings": ("fuse a.csv b.csv c.csv", r"val\a.jpg,cat,0.9,10,10,110,110"),
    "percent-scores": ("fuse a.csv --rule avg", "p,kite,95,1,1,20,20 | p,kite,30,50,50,70,70"),
    "pose-two-keypoints": (
        "fuse labels --images images",
        'a.png,0,1,0.4,0.3,0.6,0.7,200,100,"[0.45,0.4,2,0.55,0.6,2]"',
    ),
    "semicolon-strings": (
        'fuse sub.csv --columns PredictionString=PredString --fields "x1 y1 x2 y2"',
        "plot_a,2,10 10 40 40;60 20 90 70 | plot_b,2,no_box",
    ),
}
PERFECT = {  # the arguments of eval, and what it says first
    "classes-from-one": ("pred.json --labels labels --images sizes.json", "from 1, not 0"),
    "classes-from-one-with-yaml": (
        "pred.json --labels labels --images images --classes data.yaml",
        "count its classes from 1",
    ),
    "dense-eval": ("boxes.csv --labels boxes.csv", "all boxes count"),
    "pixel-centres-csv": ("pred.csv --labels labels.json", "look like centres"),
    "repeated-class-name": ("pred.csv --labels labels.json", ""),
    "results-file-name-ignored": ("pred.json --labels labels.json", ""),
    "yolo-polygons": ("pred.json --labels labels --images images", ""),
}


@pytest.fixture
def run(boxmeld):
    def run(case, command):
        shutil.copytree(Path(__file__).with_name("cases") / case, ".", dirs_exist_ok=True)
        return boxmeld(*shlex.split(command))

    return run


@pytest.mark.parametrize("case", OUTPUTS)
def test_outputs(case, run):
    command, rows = OUTPUTS[case]
    assert run(case, f"{command} -o out.csv").status == 0
    lines = re.sub(r"\.0\b", "", Path("out.csv").read_text()).splitlines()
    assert " | ".join(lines[1:]) == rows


@pytest.mark.parametrize("case", PERFECT)
def test_perfect_predictions_score_100_at_once_or_by_the_advice(case, run, advice):
    arguments, said = PERFECT[case]
    done = run(case, f"eval {arguments} --json")
    assert said in done.err if said else done.err == ""
    if done.status:
        done = run(case, f"eval {arguments} --json {advice(done.err)}")
    assert [row["mAP"] for row in json.loads(done.out).values()] == [pytest.approx(100)]


def test_coco_s_limit_can_be_kept(run):
    assert (
        "66.34" in run("dense-eval", "eval boxes.csv --labels boxes.csv --max-detections 100").out
    )


def test_no_finding_needs_sizes(run):
    done = run("no-finding-as-normalised", f"fuse a.csv b.csv {KAGGLE} -o out.csv")
    assert (done.status, "--images" in done.err) == (1, True)


def test_yolo_labels_are_ready_to_train_on(run):
    run("coco-to-yolo-names", YOLO)
    assert Path("out/a.txt").read_text() == "0 0.15 0.3 0.2 0.4\n1 0.6 0.5 0.2 0.6\n"
    assert Path("out/classes.txt").read_text() == "goat\nhen\n"
    run("yolo-out-of-bounds", YOLO)
    assert Path("out/a.txt").read_text() == "0 0.5 0.35 1.0 0.5\n"


def test_a_crowd_stays_apart_and_a_mask_stays_on(run):
    run("crowd-swallows-object", "fuse labels.json --class-agnostic -o out.json")
    before, after = (json.loads(Path(n).read_text()) for n in ("labels.json", "out.json"))
    by_id = {box["id"]: box for box in after["annotations"]}
    assert all(box.items() <= by_id[box["id"]].items() for box in before["annotations"])
    done = run("crowd-swallows-object", YOLO)
    assert len(Path("out/a.txt").read_text().splitlines()) == 2
    assert re.fullmatch(r"boxmeld: out leaves out: segmentation, keypoints, 1 crowd.*\n", done.err)
