"""`boxmeld tune`."""

import json as json_module
from pathlib import Path

from boxmeld.cli.options import (
    OutputPath,
    Unlabelled,
)
from boxmeld.cli.reading import DEFAULT_READING, ReadOptions
from boxmeld.cli.terminal import progress, say, show_table
from boxmeld.core.errors import InputError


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
        raise InputError(f"{output}: the config is YAML, so end its name in .yaml")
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
