"""The four methods, as immutable values that are called on `Detections`."""

import math
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec.structs import force_setattr

from boxmeld import columns
from boxmeld.detections import Detections
from boxmeld.eager import eager
from boxmeld.faults import refuse_bad_rows
from boxmeld.kernels import dispatch, formulas
from boxmeld.kernels.plan import NO_LIMIT, Candidates, Decay, Fusion, Merged, Plan
from boxmeld.settings import as_count, as_number

Overlap = Literal["iou", "ios", "diou", "probiou"]
DecayName = Literal["gaussian", "linear"]
Rule = Literal["vote", "avg", "max", "box_and_model_avg", "absent_model_aware_avg"]

_Self = TypeVar("_Self", bound="Method")


class Method(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """What all methods share.

    Args:
        weights: One per source; only their ratios matter. Weight 0 removes a source.
        class_agnostic: Let boxes of different classes meet.
        overlap: "iou", "ios" (over the smaller box), "diou", or for rotated boxes "probiou".
    """

    weights: tuple[float, ...] | None = None
    class_agnostic: bool = False
    overlap: Overlap = "iou"

    def __post_init__(self) -> None:
        self._check_choice("overlap", Overlap)
        if self.class_agnostic not in (True, False):
            raise TypeError(f"class_agnostic must be True or False, not {self.class_agnostic!r}")
        force_setattr(self, "class_agnostic", bool(self.class_agnostic))
        if self.weights is not None:
            given = self.weights.tolist() if hasattr(self.weights, "tolist") else self.weights
            if not isinstance(given, list | tuple):
                raise TypeError(f"weights must be a list with a number per source, not {given!r}")
            weights = tuple(as_number("weights", weight, math.inf) for weight in given)
            if not any(weights):
                raise ValueError(f"weights needs a weight above 0, but is {weights}")
            force_setattr(self, "weights", weights)

    def _check_choice(self, name: str, choices: Any) -> None:
        if (value := getattr(self, name)) not in get_args(choices):
            raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")

    def _check_number(self, name: str, most: float = math.inf) -> None:
        force_setattr(self, name, as_number(name, getattr(self, name), most))

    @cached_property
    def plan(self) -> Plan:
        """The method as kernels take it."""
        return Plan(_code(self.overlap), *self._settings())

    def _settings(self) -> tuple[float, Decay | None, Fusion | None]:
        raise TypeError("Method is only the base of NMS, SoftNMS, WBF and NMW")

    def relative_weights(self, sources: int) -> tuple[float, ...]:
        """Each source's weight over the largest."""
        if self.weights is None:
            return (1.0,) * sources
        if len(self.weights) != sources:
            raise ValueError(f"got {len(self.weights)} weights for {sources} source(s)")
        largest = max(self.weights)
        return tuple(weight / largest for weight in self.weights)

    @eager
    def __call__(self, *sources: Detections, max_detections: int | None = None) -> Detections:
        """Merges the sources. The output is by image, then by descending score.

        Boxes of different images or classes never meet, and equal scores go by input order.
        `max_detections` counts per image.
        """
        merged, faults = self.merge_leniently(sources, max_detections)
        if faults:
            for number, source in enumerate(sources):
                owner = f"source {number}: " if len(sources) > 1 else ""
                refuse_bad_rows(source.boxes, source.scores, faults, owner)
        return merged

    def merge_leniently(
        self, sources: tuple[Detections, ...], max_detections: int | None
    ) -> tuple[Detections, int]:
        """As a call, but it skips rows that are not finite and returns the faults that it saw."""
        if len(sources) == 1 and isinstance(sources[0], Detections):
            boxes, scores, labels, image_ids, numbers, _ = sources[0].as_candidates()
        elif sources:
            boxes, scores, labels, image_ids, _, _ = Detections.cat(sources).as_candidates()
            numbers = columns.part_numbers([len(source) for source in sources], boxes)
        else:
            raise TypeError("a method needs at least one Detections")
        groups = None if self.class_agnostic else labels
        weights = self.relative_weights(len(sources))
        candidates = Candidates(boxes, scores, groups, image_ids, numbers, weights)
        rows, scores, boxes, faults, _ = self.run(candidates, max_detections)
        labels = None if labels is None else labels[rows]
        image_ids = None if image_ids is None else image_ids[rows]
        return Detections.from_columns(boxes, scores, labels, image_ids, rows), faults

    def run(self, candidates: Candidates, limit: int | None, with_leaders: bool = False) -> Merged:
        """Hands checked columns to a back end. For internal use."""
        limit = NO_LIMIT if limit is None else as_count("max_detections", limit, least=0)
        return dispatch.merge(self.plan, candidates, limit, with_leaders)

    def replace(self: _Self, **changes: Any) -> _Self:
        """A copy with some fields changed."""
        return type(self)(**{**msgspec.structs.asdict(self), **changes})

    def to_dict(self) -> dict[str, Any]:
        """Every field, and the method's name under "type"."""
        return msgspec.json.decode(msgspec.json.encode(self))

    @staticmethod
    def from_dict(config: Mapping[str, Any]) -> "Method":
        """The inverse of `to_dict`. The type may be spelt "soft_nms" or "boxmeld.SoftNMS"."""
        if not isinstance(config, Mapping):
            raise ValueError(f"a method config maps names to values, but this is {config!r}")
        fields = dict(config)
        name = fields.pop("type", None)
        spelling = str(name).lower().removeprefix("boxmeld.").replace("_", "").replace("-", "")
        kind = next((kind for kind in METHODS if kind.__name__.lower() == spelling), None)
        if kind is None:
            names = tuple(kind.__struct_config__.tag for kind in METHODS)
            raise ValueError(f"type must be one of {names}, not {name!r}")
        if unknown := [key for key in fields if key not in kind.__struct_fields__]:
            known = ", ".join(kind.__struct_fields__)
            raise ValueError(f"{kind.__name__} has no field {unknown[0]!r}; it has {known}")
        return kind(**fields)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Method":
        """Reads a YAML or JSON config."""
        try:
            config = msgspec.yaml.decode(Path(path).read_bytes())
            return Method.from_dict(_with_numbers(config))
        except (msgspec.DecodeError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {' '.join(str(error).split())}") from error

    def to_yaml(self) -> str:
        """The text that `load` reads."""
        return msgspec.yaml.encode(self).decode()


class NMS(Method, frozen=True, tag="nms"):
    """Drops each box whose overlap with a better kept box is > `iou_threshold`.

    Equals `torchvision.ops.nms` on the CPU, run class by class. A threshold of None means the
    framework's own when attached, and else 0.5.
    """

    iou_threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iou_threshold is not None:
            self._check_number("iou_threshold", 1)

    def _settings(self) -> tuple[float, None, None]:
        return 0.5 if self.iou_threshold is None else self.iou_threshold, None, None


class SoftNMS(Method, frozen=True, tag="soft_nms"):
    """Lowers the scores of overlapping boxes instead of dropping them (Bodla et al., 2017).

    At overlap o, "gaussian" multiplies a score by exp(-o² / sigma), and "linear" by 1 - o where
    o > `iou_threshold`. No box that ends under `min_score` is returned.
    """

    decay: DecayName = "gaussian"
    sigma: float = 0.5
    iou_threshold: float = 0.3
    min_score: float = 0.001

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("decay", DecayName)
        self._check_number("iou_threshold", 1)
        self._check_number("min_score")
        self._check_number("sigma")
        if self.sigma == 0:
            raise ValueError("sigma must be above 0")

    def _settings(self) -> tuple[float, Decay, None]:
        steepness = min(1 / self.sigma, 1e30)  # finite in float32, so that 0 times it is 0
        return self.iou_threshold, Decay(_code(self.decay), steepness, self.min_score), None


class WBF(Method, frozen=True, tag="wbf"):
    """Weighted Boxes Fusion (Solovyev et al., 2021): averages the boxes of each cluster.

    A box joins the cluster whose fused box it overlaps most, if that is > `iou_threshold`. Under
    rule "vote" each source counts once, with its best score; the other rules are those of
    ensemble-boxes. Clusters that fewer than `min_votes` sources found are dropped.
    """

    iou_threshold: float = 0.6
    rule: Rule = "vote"
    min_votes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("iou_threshold", 1)
        self._check_choice("rule", Rule)
        force_setattr(self, "min_votes", as_count("min_votes", self.min_votes, least=1))

    def _settings(self) -> tuple[float, None, Fusion]:
        max_score = math.inf if self.rule == "vote" else 1.0
        return self.iou_threshold, None, Fusion(_code(self.rule), self.min_votes, max_score)


class NMW(Method, frozen=True, tag="nmw"):
    """Non-Maximum Weighted (Zhou et al., 2017): NMS that averages in the boxes it drops.

    A box joins the cluster whose first box it overlaps most, if that is > `iou_threshold`, and
    weighs score × overlap there. The cluster keeps its first box's score.
    """

    iou_threshold: float = 0.55

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("iou_threshold", 1)

    def _settings(self) -> tuple[float, None, Fusion]:
        return self.iou_threshold, None, Fusion(formulas.NMW)


METHODS: tuple[type[Method], ...] = (NMS, SoftNMS, WBF, NMW)


def _code(name: str) -> int:
    return getattr(formulas, name.upper())


def _with_numbers(config: Any) -> Any:
    """People quote numbers, and YAML 1.1 reads 1e-3, which has no point, as text."""
    if isinstance(config, dict):
        return {key: _with_numbers(value) for key, value in config.items()}
    if isinstance(config, list):
        return [_with_numbers(value) for value in config]
    try:
        return (int if config.isdecimal() else float)(config) if isinstance(config, str) else config
    except ValueError:
        return config
