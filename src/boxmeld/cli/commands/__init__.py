"""The commands. Each is a thin layer over the library, and imports what it needs as it runs."""

from collections.abc import Callable

from boxmeld.cli.commands import on_files, predicting, setting_up, tuning

COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": setting_up.demo,
    "fuse": on_files.fuse,
    "eval": on_files.evaluate,
    "tune": tuning.tune,
    "draw": on_files.draw,
    "predict": predicting.predict,
    "compile": setting_up.compile_kernels,
}
