"""`read`, which picks a format by the file's name, and checks the result against the evidence."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from boxmeld.core.errors import InputError
from boxmeld.core.settings import as_choice
from boxmeld.files import storage
from boxmeld.files.dataset import evidence, naming, readings
from boxmeld.files.dataset.readings import ScoreScale, ShapeName, Units
from boxmeld.files.dataset.table import BoxTable
from boxmeld.files.formats import (
    coco_reading,
    column_names,
    companions,
    csv_reading,
    rows,
    txt_reading,
)
from boxmeld.files.storage import PathLike


def read(
    path: PathLike,
    *,
    fields: str | None = None,
    columns: Mapping[str, str] | None = None,
    source_column: str | None = None,
    decimal: str | None = None,
    classes: PathLike | None = None,
    images: PathLike | None = None,
    box_format: ShapeName | None = None,
    units: Units | None = None,
    scores: ScoreScale | None = None,
    class_offset: int = 0,
    trust: bool = False,
) -> BoxTable:
    """Reads COCO JSON, CSV, or YOLO, DOTA or MOT txt.

    Args:
        path: A .json, .csv or .tsv file, perhaps with .gz; a folder of .txt files, or one of them;
            or an Ultralytics data.yaml, for the labels of its `val` images.
        fields: The order within a PredictionString, a line of txt or a CSV row without a header,
            as "label score x y w h".
        columns: CSV columns with unusual names, by role, as {"score": "p"}. "" means none.
        source_column: The CSV column that says who drew each box.
        decimal: "." or ",", where the other one separates thousands.
        classes: Names for class numbers: a names file, a data.yaml, a COCO data set, "coco80" or
            "coco91". "same" confirms that its classes mean what they do in other files.
        images: A folder of the images or a COCO data set, for sizes, file names and ids.
        box_format: What a box's four numbers are, whatever the file calls them.
        units: "pixels", "normalised" (0 to 1) or "percent", where the values mislead.
        scores: "percent" or "logits", to bring them to 0..1.
        class_offset: Added to each class number: -1 for a file that counts from 1.
        trust: Go on even if the boxes leave their images or disagree with other files.

    Raises:
        InputError: With the row and the cause, or with a reading that fits far better.
    """
    path = Path(path)
    path.stat()
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
    order = None if fields is None else column_names.parse_fields(fields)
    table, where = _parse(path, order, _by_role(columns or {}, source_column), decimal)
    rows.check_finite(table, where)
    if box_format is not None:
        table = readings.with_shape(table, as_choice(ShapeName)("box_format", box_format))
    if units is not None:
        table = readings.with_units(table, as_choice(Units)("units", units))
    if scores is not None:
        table = readings.with_scores(table, as_choice(ScoreScale)("scores", scores))
    rows.check_signs(table, where)
    if class_offset:
        table = readings.with_class_offset(table, operator.index(class_offset))

    is_same = classes == "same"
    reading = replace(table.reading, are_classes_confirmed=is_same, is_trusted=bool(trust))
    table = replace(table, reading=reading)
    if classes is None or is_same:
        table = companions.with_own_class_list(table, path)
    else:
        table = naming.with_class_list(table, companions.read_class_list(classes))
    if images is not None:
        table = companions.with_image_details(table, Path(images))
    return evidence.check_alone(table)


def _parse(
    path: Path, fields: tuple[str, ...] | None, columns: Mapping[str, str], decimal: str | None
) -> rows.Parsed:
    suffix = ".txt" if path.is_dir() else storage.suffix_of(path)
    if suffix in (".csv", ".tsv"):
        return csv_reading.read(path, fields, columns, decimal)
    if "source" in columns:
        raise InputError(
            f"{path}: only a CSV file can have the source column {columns['source']!r}"
        )
    if suffix == ".json":
        return coco_reading.read(path)
    if suffix == ".txt":
        return txt_reading.read(path, fields, decimal)
    if suffix in (".yaml", ".yml"):
        return companions.read_validation_labels(path, fields, decimal)
    raise InputError(f"{path}: expected .json, .csv, .tsv, data.yaml or a folder of .txt files")


def _by_role(columns: Mapping[str, str], source_column: str | None) -> dict[str, str]:
    by_role = {} if source_column is None else {"source": source_column}
    for word, name in columns.items():
        if (role := column_names.role_of(word)) is None:
            raise InputError(f"{word!r} is no role of a column, as image, label, score and x1 are")
        by_role[role] = name
    return by_role
