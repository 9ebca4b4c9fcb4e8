"""`tune`: searches for the method, thresholds and weights that fuse some sources best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from boxmeld.core.errors import InputError, needs_package
from boxmeld.files.dataset.table import BoxTable
from boxmeld.files.tasks.evaluation import Accuracy, Evaluator, Unlabelled, align_with_labels
from boxmeld.files.tasks.fusing import Sources
from boxmeld.methods import NMS, NMW, WBF, Method, Rule, SoftNMS

if TYPE_CHECKING:
    import optuna

_FEWEST_IMAGES = 10
_SEARCH_DETECTIONS = 100  # per image; the rest cost most of the time and hardly change a ranking
_KINDS = (*get_args(Rule), "nmw", "nms", "soft_nms")


@dataclass(frozen=True)
class Tuning:
    """The outcome of a search. Every accuracy is on the images that the search never saw."""

    found: Method
    tuned: Accuracy
    default: Accuracy
    sources: Sequence[Accuracy]
    searched_images: int
    held_out_images: int

    @property
    def has_gained(self) -> bool:
        return self.tuned.mAP > self.default.mAP

    @property
    def method(self) -> Method:
        """The one to use: what the search found if that beats the default, else the default."""
        return self.found if self.has_gained else WBF()


def tune(
    sources: Sequence[BoxTable],
    labels: BoxTable,
    *,
    trials: int = 100,
    holdout: float = 0.3,
    seed: int = 0,
    unlabelled: Unlabelled = "refuse",
    on_trial: Callable[[], None] = lambda: None,
) -> Tuning:
    """Maximises mAP on some of the images, and checks the result on the share `holdout`.

    The same inputs and seed give the same result. `unlabelled` is as for `evaluate`.
    """
    if not sources or trials < 1 or seed < 0 or not 0 < holdout < 1:
        raise InputError(
            "tuning needs a source, a trial, a seed of 0 or more and a holdout between 0 and 1"
        )
    study = _new_study(seed)
    truth, aligned, images = align_with_labels(sources, labels, unlabelled)
    if len(images) < _FEWEST_IMAGES:
        raise InputError(f"{labels.origin}: tuning needs {_FEWEST_IMAGES} images or more")
    cut = min(max(round(len(images) * holdout), 1), len(images) - 1)
    held_out, searched = np.split(np.random.default_rng(seed).permutation(images), [cut])
    coach, referee = Evaluator(truth, searched), Evaluator(truth, held_out)
    seen, unseen = ([judge.select(table) for table in aligned] for judge in (coach, referee))

    def objective(trial: "optuna.Trial") -> float:
        fused = Sources(seen).fuse(_suggest(trial, len(sources)), _SEARCH_DETECTIONS)
        return coach(fused).mAP

    for start in _starting_points([coach(table).mAP for table in seen]):
        study.enqueue_trial(start)
    study.optimize(objective, n_trials=trials, callbacks=[lambda *_: on_trial()])
    found = _suggest(study.best_trial, len(sources))
    tuned, default = (referee(Sources(unseen).fuse(method, None)) for method in (found, WBF()))
    singles = [referee(table) for table in unseen]
    return Tuning(found, tuned, default, singles, len(searched), len(held_out))


def _new_study(seed: int) -> "optuna.Study":
    with needs_package("optuna", "tune", "tuning"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=len(_KINDS) + 8)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _starting_points(accuracies: Sequence[float]) -> list[dict[str, Any]]:
    """The default, then every kind of method with more weight on the better sources."""
    shares = np.array(accuracies) / (max(accuracies) or 1)

    def start(kind: str, threshold: float, power: float) -> dict[str, Any]:
        weights = (shares**power).clip(0.05).round(2).tolist()
        named = {f"weight {number}": weight for number, weight in enumerate(weights)}
        return {"kind": kind, "iou_threshold": threshold, "sigma": 0.2, **named}

    others = [start(kind, 0.7, 2) for kind in _KINDS]
    return [start("vote", WBF().iou_threshold, 0), *others, start("vote", 0.65, 4)]


def _suggest(trial: "optuna.trial.BaseTrial", sources: int) -> Method:
    kind = trial.suggest_categorical("kind", _KINDS)
    weights = None
    if sources > 1:
        weights = tuple(_rounded(trial, f"weight {at}", 0.02, 1) for at in range(sources))
    if kind == "soft_nms":
        return SoftNMS(weights=weights, sigma=_rounded(trial, "sigma", 0.05, 1))
    threshold = _rounded(trial, "iou_threshold", 0.3, 0.9)
    if kind in ("nms", "nmw"):
        return (NMS if kind == "nms" else NMW)(weights=weights, iou_threshold=threshold)
    return WBF(weights=weights, iou_threshold=threshold, rule=kind)


def _rounded(trial: "optuna.trial.BaseTrial", name: str, low: float, high: float) -> float:
    return round(trial.suggest_float(name, low, high), 2)
