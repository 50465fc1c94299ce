import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

# Test processes run side by side, on matrices too small for BLAS's threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


class PlainDirectories:
    """Stop pytest from importing the root `__init__.py` under the name of the clone."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path)


def pytest_configure(config):
    config.pluginmanager.register(PlainDirectories())
    if not hasattr(config, "workerinput"):
        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_kernels, ["mixture", "features"]))


def compile_kernels(model):
    script = Path(__file__).with_name("compile_kernels.py")
    subprocess.run([sys.executable, "-W", "ignore", script, model], check=True)
