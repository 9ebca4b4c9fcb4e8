import sys

import pytest


@pytest.fixture(autouse=True)
def mmdet_scope():
    """Building from a config needs MMEngine's global scope, whichever test comes first."""
    if "mmdet" in sys.modules:
        from mmengine.registry import init_default_scope

        init_default_scope("mmdet")
