"""The commands. Each is a thin layer over a function of `boxmeld.files`."""

import json as json_module
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from boxmeld.cli import models as loading
from boxmeld.cli.options import (
    DEFAULT_METHOD,
    DEFAULT_READING,
    SEVERAL,
    MethodOptions,
    OutputPath,
    ReadOptions,
    Unlabelled,
    WriteOptions,
)
from boxmeld.cli.terminal import complain, progress, say, show_table

Flag = Annotated[bool, Parameter(negative=())]


def demo(*, output: OutputPath = Path("boxmeld-demo.png")) -> None:
    """Run each method on three detectors' candidates for one photograph, and draw the result.

    Args:
        output: The picture to write.
    """
    from boxmeld import demo as sample
    from boxmeld.files import pictures

    counts = ", ".join(f"{name} {len(table)}" for name, table in sample.candidates().items())
    say(f"Merging the raw candidates of three detectors on one photograph ({counts}).")
    say("The first run also compiles the kernels, which takes a few seconds.")
    results, picture = sample.run()
    rows = []
    for name, table in results.items():
        found = zip(table.class_numbers, table.scores, strict=True)
        listed = ", ".join(f"{table.classes[kind].name} {score:.2f}" for kind, score in found)
        rows.append((name, len(table), listed))
    show_table(["Method", "Boxes", f"With a score from {sample.THRESHOLD}"], rows)
    pictures.save(picture, output)
    say(f"Wrote a picture of before and after to {output}")


def fuse(
    *sources: Path,
    writing: WriteOptions,
    max_detections: int | None = None,
    source_column: str | None = None,
    merging: MethodOptions = DEFAULT_METHOD,
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Merge the predictions of several models, or the boxes of several annotators.

    Args:
        sources: COCO JSON, CSV or folders of YOLO txt. Each is one source.
        max_detections: Keep at most this many boxes on each image.
        source_column: The CSV column that says who drew each box. Each name is then a source.
    """
    from boxmeld import files

    writing.check([*sources, merging.config, *reading.paths()])
    method = merging.build()
    tables = reading.read(sources, source_column=source_column)
    fused = files.fuse(tables, method, max_detections=max_detections)
    if writing.ids_from is not None:
        fused = files.with_ids_from(fused, files.read(writing.ids_from))
    written = writing.write(fused)
    say(f"Fused {sum(map(len, tables)):,} boxes with {type(method).__name__}, and wrote {written}")


def evaluate(
    *predictions: Path,
    labels: Path,
    json: Flag = False,
    unlabelled: Unlabelled = "refuse",
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Print COCO mAP, AP50 and AP75 for each file, in percent.

    Args:
        predictions: COCO JSON, CSV or folders of YOLO txt.
        labels: The true boxes, in any of those formats.
        json: Print JSON instead of a table.
        unlabelled: What to do with predictions on images that the labels do not have.
    """
    from boxmeld import files

    *tables, truth = reading.read(predictions, labels)
    results = {t.origin: files.evaluate(t, truth, unlabelled=unlabelled) for t in tables}
    if json:
        print(json_module.dumps({name: results[name]._asdict() for name in results}, indent=2))
    else:
        show_table(["File", *files.Accuracy._fields], [(name, *results[name]) for name in results])


def tune(
    *sources: Path,
    labels: Path,
    output: OutputPath,
    trials: int = 100,
    holdout: float = 0.3,
    seed: int = 0,
    unlabelled: Unlabelled = "refuse",
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Search for the method, thresholds and weights that fuse these sources best.

    Args:
        sources: Predictions on labelled images.
        labels: The true boxes.
        output: The YAML config to write, for fuse, predict, Method.load and attach.
        trials: How many settings to try.
        holdout: The share of the images that is kept out of the search, to check its result.
        seed: Picks those images and steers the search.
        unlabelled: What to do with predictions on images that the labels do not have.
    """
    from boxmeld import files
    from boxmeld.files import storage

    storage.protect_inputs(output, [*sources, labels, *reading.paths()])
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise ValueError(f"{output}: the config is YAML, so end its name in .yaml")
    *tables, truth = reading.read(sources, labels)
    with progress("Searching", trials) as advance:
        tuning = files.tune(
            tables,
            truth,
            trials=trials,
            holdout=holdout,
            seed=seed,
            unlabelled=unlabelled,
            on_trial=advance,
        )
    best, name = max(zip(tuning.sources, (source.name for source in sources), strict=True))
    say(f"Searched on {tuning.searched_images:,} images. On {tuning.held_out_images:,} others:")
    rows = {f"Best source, {name}": best, "Default WBF": tuning.default, "Tuned": tuning.tuned}
    show_table(["", *files.Accuracy._fields], [(title, *rows[title]) for title in rows])
    order = f"# Sources, in order: {json_module.dumps([source.name for source in sources])}\n"
    with storage.writing(output) as stream:
        stream.write((order + tuning.method.to_yaml()).encode())
    if not tuning.has_gained:
        say("Tuning did not beat the default on these images, so the config is the default.")
    say(f"Wrote {tuning.method} to {output}")


def draw(
    *sources: Path,
    image: Path,
    output: OutputPath,
    image_id: str | None = None,
    conf: float = 0.25,
    source_column: str | None = None,
    merging: MethodOptions = DEFAULT_METHOD,
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Show each source and the fused result on an image.

    Args:
        sources: COCO JSON, CSV or folders of YOLO txt.
        image: The image to draw on.
        output: The picture to write, such as fused.png.
        image_id: The image's id in the sources, if its file name does not tell.
        conf: Show boxes from this score.
        source_column: The CSV column that says who drew each box. Each name is then a source.
    """
    from boxmeld import files
    from boxmeld.files import pictures, storage

    storage.protect_inputs(output, [*sources, image, merging.config, *reading.paths()])
    tables = reading.read(sources, source_column=source_column)
    picture = files.draw(tables, image, merging.build(), image_id=image_id, threshold=conf)
    pictures.save(picture, output)
    say(f"Wrote {output}")


def predict(
    *models: str,
    source: Path,
    writing: WriteOptions,
    flip: Flag = False,
    scales: Annotated[tuple[float, ...], SEVERAL] = (1.0,),
    conf: float = 0.25,
    max_detections: int = 300,
    device: str | None = None,
    merging: MethodOptions = DEFAULT_METHOD,
) -> int:
    """Run one model or an ensemble over images. The exit status is 3 if some were unreadable.

    Args:
        models: Ultralytics weights, or names of torchvision detectors.
        source: A folder of images, or one image.
        flip: Also show each model the mirror image.
        scales: Factors on each model's input size, such as 1 1.25.
        conf: Keep boxes above this score. For eval and tune, use 0.01 or less.
        max_detections: Keep at most this many boxes on each image.
        device: Such as cpu or cuda:1. By default a GPU, if there is one.
    """
    from boxmeld import Ensemble, files
    from boxmeld.files import pictures

    if not models:
        raise ValueError("give at least one model")
    writing.check([*models, source, merging.config])
    method, total = merging.build(), len(pictures.find(source))
    labels = None if writing.ids_from is None else files.read(writing.ids_from)
    loaded, names = zip(*(loading.load(name, device) for name in models), strict=True)
    ensemble = Ensemble(
        loaded,
        method,
        flip,
        scales,
        min_score=conf,
        max_detections=max_detections,
        class_names=names,
    )
    with progress("Predicting", total) as advance:
        table = files.predict(
            ensemble, source, ids_from=labels, on_unreadable=complain, on_image=advance
        )
    say(f"Wrote {writing.write(table)}")
    if skipped := total - len(table.images):
        complain(f"skipped {skipped} of {total} images")
    return 3 if skipped else 0


COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": demo,
    "fuse": fuse,
    "eval": evaluate,
    "tune": tune,
    "draw": draw,
    "predict": predict,
}
