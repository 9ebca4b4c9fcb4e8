#!/usr/bin/env bash
# Tests the Triton kernels on a GPU, then times them. It runs from a bare checkout, and needs only
# torch, torchvision, numba, msgspec, psutil, PyYAML and pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src:$PWD/adapters${PYTHONPATH:+:$PYTHONPATH}"
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("This needs a CUDA GPU.")'
python -m pytest -q tests/core tests/gpu -k '(cuda or test_triton or on_a_gpu) and not compilation'
python benchmarks/bench_gpu.py
