import os
import tempfile
from pathlib import Path

import pytest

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
