"""Files of predictions and labels: read, fuse, evaluate, tune, draw and write them."""

from boxmeld.files.drawing import draw
from boxmeld.files.evaluation import Accuracy, evaluate
from boxmeld.files.formats import read, write
from boxmeld.files.fusing import fuse
from boxmeld.files.naming import with_ids_from
from boxmeld.files.predicting import predict
from boxmeld.files.table import BoxTable, Entry
from boxmeld.files.tuning import Tuning, tune

__all__ = [
    "Accuracy",
    "BoxTable",
    "Entry",
    "Tuning",
    "draw",
    "evaluate",
    "fuse",
    "predict",
    "read",
    "tune",
    "with_ids_from",
    "write",
]
