"""Adds what a file of boxes does not say: class names, image sizes, another file's ids."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from boxmeld.files import coco, pictures, storage
from boxmeld.files.matching import are_named, complete, match_classes, match_images, with_ids
from boxmeld.files.table import BoxTable, Entry


class _DataYaml(msgspec.Struct):
    names: list[str | int | bool] | dict[int, str | int | bool]


def read_class_list(source: storage.PathLike) -> list[Entry]:
    """From "coco80", "coco91", a COCO data set, Ultralytics' data.yaml, or a name on each line."""
    path = Path(source)
    if source in ("coco80", "coco91"):
        classes = read_class_list(Path(__file__).with_name("coco_classes.yaml"))
        from_zero = [Entry(number, kind.name) for number, kind in enumerate(classes)]
        return classes if source == "coco91" else from_zero
    if storage.suffix_of(path) == ".json":
        return list(coco.read(path).classes)
    text = storage.read_text(path)
    if storage.suffix_of(path) not in (".yaml", ".yml"):
        lines = enumerate(line.strip() for line in text.strip().split("\n"))
        return [Entry(number, name) for number, name in lines if name]
    try:
        names = msgspec.yaml.decode(text, type=_DataYaml, strict=False).names
    except msgspec.DecodeError as error:
        raise ValueError(f"{path}: {error}") from error
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return [Entry(number, str(name)) for number, name in numbered]


def with_class_names(table: BoxTable, source: storage.PathLike) -> BoxTable:
    """A table that has ids and names already stays as it is."""
    listed = read_class_list(source)
    if are_named(table.classes) and all(kind.id is not None for kind in table.classes):
        return table
    places = match_classes(listed, table.classes) if len(table) else []
    if None in places:
        kind = table.classes[places.index(None)]
        raise ValueError(f"{table.origin}: class {kind.name_or_id} is not among those of {source}")
    numbers = np.array(places, np.int64)
    for kind, number in zip(table.classes, numbers, strict=False):
        listed[number] = complete(kind, listed[number])
    numbers = numbers[table.class_numbers]
    return replace(table, classes=listed, class_numbers=numbers, class_list=str(source))


def with_image_details(table: BoxTable, source: Path) -> BoxTable:
    """Sizes, file names and ids from a folder of images or a COCO data set."""
    is_coco = source.is_file() and storage.suffix_of(source) == ".json"
    paths = {} if is_coco else pictures.find(source)
    known = coco.read(source).images if is_coco else [Entry(name=name) for name in paths]
    images = list(table.images)
    for number, place in enumerate(match_images(known, images)):
        if place is not None:
            image, other = images[number], known[place]
            if paths and image.size is None:
                other = Entry(name=other.name, size=pictures.size_of(paths[other.name_or_id]))
            if table.layout.format == "yolo":  # which knows the name without its extension
                image = Entry(name=other.name or image.name)
            images[number] = complete(image, other)
    return replace(table, images=images)


def with_ids_from(table: BoxTable, labels: BoxTable) -> BoxTable:
    """`table` under the image and class ids of `labels`, found by file name and by class name.

    Classes that the labels lack get ids after theirs.
    """
    images = []
    for image, place in zip(table.images, match_images(labels.images, table.images), strict=True):
        if place is None:
            raise ValueError(f"{labels.origin} has no id for the image {image.name_or_id!r}")
        images.append(complete(labels.images[place], image))
    places = match_classes(labels.classes, table.classes)
    if table.classes and (not are_named(table.classes) or places.count(None) == len(places)):
        raise ValueError(
            f"{labels.origin} has no class named {table.classes[0].name_or_id!r}, nor any other of "
            f"{table.origin}; --classes gives names to numbers"
        )
    classes = [
        Entry(name=kind.name) if place is None else labels.classes[place]
        for kind, place in zip(table.classes, places, strict=True)
    ]
    unused = [kind for place, kind in enumerate(labels.classes) if place not in places]
    return replace(table, images=images, classes=with_ids([*classes, *unused], first=0))
