import importlib
import sys

import pytest


def test_without_mmcv_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mmcv.ops", None)
    monkeypatch.delitem(sys.modules, "boxmeld_adapters.mmdet", raising=False)
    with pytest.raises(ImportError, match=r"compiled mmcv.*boxmeld\[mmdet\]"):
        importlib.import_module("boxmeld_adapters.mmdet")
