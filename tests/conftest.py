import importlib.util
import os
import tempfile
from pathlib import Path

import pytest

HAS_TORCH = importlib.util.find_spec("torch") is not None

# Ultralytics reads these as it is imported; without them it writes to the home folder and
# reaches for the network.
os.environ.setdefault("YOLO_OFFLINE", "true")
os.environ.setdefault("YOLO_AUTOINSTALL", "false")
os.environ.setdefault("YOLO_VERBOSE", "false")
_yolo_settings = tempfile.TemporaryDirectory()
os.environ["YOLO_CONFIG_DIR"] = _yolo_settings.name


@pytest.fixture(scope="session")
def data():
    """The folder of real candidates, predictions and models."""
    if not os.environ.get("BOXMELD_DATA"):
        pytest.skip("BOXMELD_DATA is not set")
    return Path(os.environ["BOXMELD_DATA"]).resolve()


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    """Where an environment was built to run these tests, a skip means that it is broken."""
    if report.skipped and os.environ.get("BOXMELD_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


BACKENDS = ["cpu"]
if HAS_TORCH and importlib.util.find_spec("triton"):
    import torch

    if torch.__version__ >= "2.10":  # with which Triton 3.6 came
        BACKENDS.append("cuda" if torch.cuda.is_available() else "interpreter")
if "interpreter" in BACKENDS:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    """Runs a test on each back end, and gives the device to put its tensors on."""
    if request.param != "cpu":
        monkeypatch.setenv("BOXMELD_BACKEND", "triton")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def put(tmp_path):
    """Writes a file under a name and returns its path."""

    def put(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture(scope="session")
def listed():
    """A table's boxes as plain rows: image, class, score, coordinates."""

    def listed(table, digits=6):
        columns = table.image_numbers, table.class_numbers, table.scores, table.boxes
        return [
            (
                table.images[image].id_or_name,
                table.classes[kind].name_or_id,
                round(float(score), digits),
                *box.round(digits).tolist(),
            )
            for image, kind, score, box in zip(*columns, strict=True)
        ]

    return listed
