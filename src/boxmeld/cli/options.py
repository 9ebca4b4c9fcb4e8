"""The groups of options that commands share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from boxmeld.files import BoxTable
    from boxmeld.methods import Method

SEVERAL = Parameter(consume_multiple=True)
OutputPath = Annotated[Path, Parameter(name=["--output", "-o"])]
Unlabelled = Literal["refuse", "skip", "background"]


@Parameter(name="*", group="Method")
@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """
    Args:
        method: wbf (the default), nms, soft_nms or nmw.
        config: A YAML file with a method, as tune writes it. Options override it.
        weights: One for each source, such as 2 1 1.
        iou_threshold: The overlap above which boxes merge.
        class_agnostic: Let boxes of different classes merge.
        overlap: iou, ios (over the smaller box), diou, or probiou for rotated boxes.
        rule: For wbf: vote, avg, max, box_and_model_avg or absent_model_aware_avg.
        min_votes: For wbf: drop boxes that fewer sources found.
        decay: For soft_nms: gaussian or linear.
        sigma: For soft_nms: the width of the gaussian.
        min_score: For soft_nms: drop boxes that end under this score.
    """

    method: str | None = None
    config: Path | None = None
    weights: Annotated[list[float] | None, SEVERAL] = None
    iou_threshold: float | None = None
    class_agnostic: bool | None = None
    overlap: str | None = None
    rule: str | None = None
    min_votes: int | None = None
    decay: str | None = None
    sigma: float | None = None
    min_score: float | None = None

    def build(self) -> "Method":
        from boxmeld.methods import WBF, Method

        base = WBF() if self.config is None else Method.load(self.config)
        settings = base.to_dict()
        if self.method and type(Method.from_dict({"type": self.method})) is not type(base):
            # One method's threshold is not right for another.
            shared = {field: settings[field] for field in Method.__struct_fields__}
            settings = {**shared, "type": self.method}
        given = {name: value for name, value in asdict(self).items() if value is not None}
        fields = {name: given[name] for name in given if name not in ("method", "config")}
        return Method.from_dict({**settings, **fields})


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """
    Args:
        images: A folder of the images or a COCO data set file, for their sizes and ids.
        classes: Names for class numbers: a names file, data.yaml, COCO data set file, coco80 or
            coco91. Give one for all files or one for each, with auto for a file that needs none.
            Or same, if numbers agree that seem not to.
        fields: The order in a PredictionString or a line of txt, in quotes, such as
            "label score x y w h". Give one for all sources or one for each file, as for classes.
        columns: CSV columns with unusual names, such as score=p label=species.
        decimal: The decimal mark, . or , where the other one separates thousands.
    """

    images: Path | None = None
    classes: Annotated[list[str] | None, SEVERAL] = None
    fields: Annotated[list[str] | None, SEVERAL] = None
    columns: Annotated[list[str] | None, SEVERAL] = None
    decimal: str | None = None

    def paths(self) -> list[Path | str | None]:
        """What these options read, and no output may replace."""
        return [self.images, *(self.classes or ())]

    def read(
        self, sources: Sequence[Path], labels: Path | None = None, source_column: str | None = None
    ) -> list["BoxTable"]:
        """The sources, then the labels if there are any."""
        from boxmeld import files

        if not sources:
            raise ValueError("give at least one file of predictions")
        paths = [*sources, labels] if labels else sources
        classes = self.classes * len(paths) if self.classes and len(self.classes) == 1 else None
        classes_of = _for_each("--classes", classes or self.classes, len(sources), len(paths))
        fields_of = _for_each("--fields", self.fields, len(sources), len(paths))
        if malformed := [pair for pair in self.columns or () if "=" not in pair]:
            raise ValueError(f"--columns takes pairs such as score=p, not {malformed[0]!r}")
        tables = [
            files.read(
                path,
                fields=fields,
                columns=dict(pair.split("=", 1) for pair in self.columns or ()),
                source_column=source_column,
                decimal=self.decimal,
                classes=names,
                images=self.images,
            )
            for path, names, fields in zip(paths, classes_of, fields_of, strict=True)
        ]
        formats = {table.layout.format for table in tables[: len(sources)]}
        if len(self.fields or ()) == 1 and formats >= {"kaggle", "yolo"}:
            raise ValueError("give --fields for each source, with auto for ordinary YOLO txt")
        return tables


def _for_each(option: str, values: list[str] | None, sources: int, files: int) -> list[str | None]:
    """A value for each file. That for the labels, which come last, may be left out."""
    values = values or ["auto"]
    if len(values) not in (1, sources, files):
        raise ValueError(
            f"{option} got {len(values)} values for {sources} source(s); give one or one for each, "
            "in quotes if it has spaces"
        )
    padded = [*(values * sources if len(values) == 1 else values), "auto"][:files]
    return [None if value == "auto" else value for value in padded]


@Parameter(name="*", group="Writing")
@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """
    Args:
        output: A name that ends in .json, .csv or .tsv (perhaps with .gz), or a YOLO folder.
        format: coco-results, coco-dataset, csv, kaggle or yolo, where the name leaves a choice.
        output_fields: The order in a PredictionString or a line of txt, in quotes.
        ids_from: A COCO data set file whose image and category ids the output takes.
    """

    output: OutputPath
    format: str | None = None
    output_fields: str | None = None
    ids_from: Path | None = None

    def check(self, inputs: Sequence[Path | str | None]) -> None:
        """Fails before the work is done, rather than after."""
        from boxmeld.files import formats, storage

        storage.protect_inputs(self.output, [*inputs, self.ids_from])
        formats.plan_output(self.output, self.format, self.output_fields)

    def write(self, table: "BoxTable") -> str:
        """Returns what there is to say about it."""
        from boxmeld import files

        files.write(table, self.output, format=self.format, fields=self.output_fields)
        return f"{len(table):,} boxes on {len(table.images):,} images to {self.output}"


DEFAULT_METHOD, DEFAULT_READING = MethodOptions(), ReadOptions()
