"""The commands that work on files of boxes."""

import json as json_module
from pathlib import Path
from typing import Literal

from boxmeld.cli.options import (
    DEFAULT_METHOD,
    Flag,
    MethodOptions,
    OutputPath,
    Unlabelled,
    WriteOptions,
    tiles_of,
)
from boxmeld.cli.reading import DEFAULT_READING, ReadOptions
from boxmeld.cli.terminal import say, show_table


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
    kind: Literal["boxes", "masks", "keypoints"] = "boxes",
    json: Flag = False,
    unlabelled: Unlabelled = "refuse",
    max_detections: int | None = None,
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Print COCO mAP, AP50 and AP75 for each file, in percent.

    Args:
        predictions: COCO JSON, CSV or folders of YOLO txt.
        labels: The true boxes, in any of those formats, or an Ultralytics data.yaml.
        kind: What to compare.
        json: Print JSON instead of a table.
        unlabelled: What to do with predictions on images that the labels do not have.
        max_detections: How many boxes of a class count in an image. By default COCO's 100, or all
            if the labels have more.
    """
    from boxmeld import files

    *tables, truth = reading.read(predictions, labels)
    results = {
        table.origin: files.evaluate(
            table, truth, kind=kind, unlabelled=unlabelled, max_detections=max_detections
        )
        for table in tables
    }
    if json:
        print(json_module.dumps({name: results[name]._asdict() for name in results}, indent=2))
    else:
        show_table(["File", *files.Accuracy._fields], [(name, *results[name]) for name in results])


def draw(
    *sources: Path,
    image: Path,
    output: OutputPath,
    image_id: str | None = None,
    conf: float = 0.25,
    tile: int | None = None,
    tile_overlap: float = 0.2,
    full_size: Flag = False,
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
        tile: Show the grid of tiles of this size.
        tile_overlap: Their overlap, as for predict.
        full_size: Keep the image's size, instead of 640 pixels a panel.
        source_column: The CSV column that says who drew each box. Each name is then a source.
    """
    from boxmeld import files
    from boxmeld.files import pictures, storage

    storage.protect_inputs(output, [*sources, image, merging.config, *reading.paths()])
    tables = reading.read(sources, source_column=source_column)
    picture = files.draw(
        tables,
        image,
        merging.build(),
        image_id=image_id,
        threshold=conf,
        tiles=tiles_of(tile, tile_overlap),
        full_size=full_size,
    )
    pictures.save(picture, output)
    say(f"Wrote {output}")
