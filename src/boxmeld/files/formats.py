"""`read` and `write`, which pick a format by the file's name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from boxmeld.files import coco, csv_reading, csv_writing, naming, roles, storage, yolo
from boxmeld.files.storage import PathLike
from boxmeld.files.table import BoxTable, Format

_FORMATS: dict[str, tuple[Format, ...]] = {
    ".json": ("coco-results", "coco-dataset"),
    ".csv": ("csv", "kaggle"),
    ".tsv": ("csv", "kaggle"),
    "": ("yolo",),
}


def read(
    path: PathLike,
    *,
    fields: str | None = None,
    columns: Mapping[str, str] | None = None,
    source_column: str | None = None,
    decimal: str | None = None,
    classes: PathLike | None = None,
    images: PathLike | None = None,
) -> BoxTable:
    """Reads COCO JSON, CSV or YOLO txt, or raises a ValueError that names the row and the cause.

    Args:
        path: A .json, .csv or .tsv file, perhaps with .gz; a folder of .txt files, or one of them.
        fields: The order within a PredictionString or a line of txt, as "label score x y w h".
        columns: CSV columns with unusual names, by role, as {"score": "p"}. "" means none.
        source_column: The CSV column that says who drew each box.
        decimal: "." or ",", where the other one separates thousands.
        classes: Names for class numbers: a names file, a data.yaml, a COCO data set, "coco80" or
            "coco91". "same" vouches that the numbers mean what they do in other files.
        images: A folder of the images or a COCO data set, for sizes, file names and ids.
    """
    path = Path(path)
    path.stat()
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    order = None if fields is None else roles.parse_fields(fields)
    suffix = ".txt" if path.is_dir() else storage.suffix_of(path)
    if suffix in (".csv", ".tsv"):
        table = csv_reading.read(path, order, _by_role(columns or {}, source_column), decimal)
    elif source_column is not None:
        raise ValueError(f"{path}: only a CSV file can have the source column {source_column!r}")
    elif suffix == ".json":
        table = coco.read(path)
    elif suffix == ".txt":
        table = yolo.read(path, order, decimal)
        if classes is None and (path / yolo.CLASS_LIST).exists():
            classes = path / yolo.CLASS_LIST
    else:
        raise ValueError(f"{path}: expected .json, .csv, .tsv or a folder of YOLO .txt files")
    if classes == "same":
        table = replace(table, class_list="same")
    elif classes is not None:
        table = naming.with_class_names(table, classes)
    return table if images is None else naming.with_image_details(table, Path(images))


def _by_role(columns: Mapping[str, str], source_column: str | None) -> dict[str, str]:
    by_role = {} if source_column is None else {"source": source_column}
    for word, name in columns.items():
        if (role := roles.role_of(word)) is None:
            raise ValueError(f"{word!r} is no role of a column, as image, label, score and x1 are")
        by_role[role] = name
    return by_role


def plan_output(
    path: Path, format: str | None, fields: str | None
) -> tuple[Sequence[Format], tuple[str, ...] | None]:
    """The formats that this output can have, the usual one first, and its field order."""
    if format is not None and format not in get_args(Format):
        raise ValueError(f"format must be one of {get_args(Format)}, not {format!r}")
    suffix = storage.suffix_of(path)
    if suffix not in _FORMATS and (format == "yolo" or path.is_dir()):
        suffix = ""  # a folder with a dot in its name
    possible = [known for known in _FORMATS.get(suffix, ()) if format in (None, known)]
    if not possible or (not suffix and storage.is_gzip(path)):
        raise ValueError(
            f"{path}: end the name in .json for COCO, .csv or .tsv for a table or Kaggle, "
            "or nothing for a YOLO folder"
        )
    if fields is None:
        return possible, None
    if not (ordered := [known for known in possible if known in ("kaggle", "yolo")]):
        raise ValueError(f"{path}: only YOLO txt and PredictionString have a field order")
    return ordered, roles.parse_fields(fields)


def write(
    table: BoxTable, path: PathLike, *, format: str | None = None, fields: str | None = None
) -> None:
    """Writes the whole file or folder, or leaves an existing one as it was.

    Args:
        table: What `read`, `fuse` or `predict` returned.
        path: Its ending picks the format: .json, .csv, .tsv, each perhaps with .gz, or none for a
            YOLO folder. Of two formats with one ending, that of the first input wins.
        format: "coco-results", "coco-dataset", "csv", "kaggle" or "yolo", to choose otherwise.
        fields: The order within a PredictionString or a line of txt.
    """
    path = Path(path)
    possible, order = plan_output(path, format, fields)
    chosen = table.layout.format if table.layout.format in possible else possible[0]
    if chosen == "yolo":
        yolo.write(table, path, order)
    elif chosen == "kaggle":
        csv_writing.write_prediction_strings(table, path, order)
    elif chosen == "csv":
        csv_writing.write_boxes(table, path)
    elif chosen == "coco-dataset":
        coco.write_dataset(table, path)
    else:
        coco.write_results(table, path)
