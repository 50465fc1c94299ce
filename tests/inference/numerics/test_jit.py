import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

from thali.inference.numerics import jit, turns

PROBE = """
import numpy as np
from numerics import jit, simd

@jit.lean
def element(x, at):
    return x[at]

@jit.lean_kernel
def touch(x, index, loaded, stored):
    simd.store(x, stored, simd.load(x, loaded))
    return element(x, index)

def refused(*places):
    try:
        touch(np.zeros(3 * simd.WIDTH)[simd.WIDTH : 2 * simd.WIDTH], *places)
    except IndexError:
        return 1
    return 0

places = [(0, 0, 0), (simd.WIDTH, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1)]
print(simd.WIDTH, "".join(str(refused(*each)) for each in places), len(touch.stats.cache_hits))
"""


@pytest.fixture
def probe(tmp_path):
    """Run a kernel in a copy of the folder: its width, the accesses refused, and its cache hits."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(jit.__file__).parent, tmp_path / "numerics", ignore=ignore)
    (tmp_path / "probe.py").write_text(PROBE)

    def run(**settings):
        plain = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
        command, options = [sys.executable, "probe.py"], {"cwd": tmp_path, "env": plain | settings}
        return subprocess.check_output(command, text=True, **options).split()

    return run


def test_compiling_is_announced_once_and_only_for_our_kernels(caplog):
    announcer, names = jit._Announcer(), {}
    exec("def anonymous(): return 1", names)  # as PyTensor makes them, with no module
    ours = jit.__name__
    with numba.core.event.install_listener("numba:compile", announcer):
        numba.njit(names["anonymous"])()
        assert not announcer.said
        names["anonymous"].__module__ = ours
        numba.njit(names["anonymous"])()
        assert announcer.said
        assert "Compiling" in caplog.text
        caplog.clear()
        numba.njit(names["anonymous"])()
    assert not caplog.text


def test_a_changed_helper_is_not_run_from_the_cache(tmp_path):
    """As after an upgrade that leaves a kernel's own file as it was."""
    start = "from thali.inference.numerics.jit import *\n"
    (tmp_path / "outer.py").write_text(
        f"{start}from inner import answer\n@kernel\ndef ask():\n    return answer()"
    )
    for number in (1, 22):
        (tmp_path / "inner.py").write_text(f"{start}@lean\ndef answer():\n    return {number}")
        command = [sys.executable, "-c", "import outer; print(outer.ask())"]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert int(said.stdout) == number
    assert list(tmp_path.rglob("*.nbc"))


def test_bounds_checks_reach_lean_kernels_and_lanes_and_have_their_own_cache(probe):
    assert probe()[1:] == ["00000", "0"]
    assert probe(NUMBA_BOUNDSCHECK="1")[1:] == ["01111", "0"]
    assert probe()[1:] == ["00000", "1"]


def test_the_width_follows_the_target_and_each_target_has_its_own_files(probe, tmp_path):
    """So two machines that share a cache and are told to compile alike agree on the width."""
    probe()
    assert probe(NUMBA_CPU_NAME="generic") == ["16", "00000", "0"]
    assert len(list(tmp_path.rglob("probe.touch*.nbi"))) == 2


def test_kernels_run_where_no_cache_can_be_written(probe, tmp_path):
    for folder in (tmp_path, tmp_path / "numerics"):
        (folder / "__pycache__").touch()  # a file in its way stops root too
    assert probe(HOME=os.devnull, XDG_CACHE_HOME=os.devnull)[1:] == ["00000", "0"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_without_the_jit_thali_imports_and_a_fit_names_the_variable(tmp_path):
    script = "import thali; print('imported'); thali.fit_mixture([1.5, 2.2, 7.1], cores=1)"
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_DISABLE_JIT": "1"}}
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert said.stdout.startswith("imported")
    assert "Unset NUMBA_DISABLE_JIT" in said.stderr


def test_a_pinned_class_that_has_moved_spoils_no_cache(probe, tmp_path):
    """One kernel is compiled for the tuples of every module, users' too."""
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "kernels.py").write_text(
        "from numerics import jit\n@jit.kernel\ndef first(pair):\n    return pair.a"
    )
    for module in ("old", "new"):
        (home := tmp_path / f"{module}.py").write_text(
            "import collections\nPair = collections.namedtuple('Pair', 'a b')"
        )
        (tmp_path / "probe.py").write_text(
            f"from {module} import Pair\nfrom numerics.pinning import pin\n"
            "from own.kernels import first\nfirst(pin(Pair(1, 2))), first(pin(Pair(1.0, 2.0)))\n"
            "print(len(first.stats.cache_hits))"
        )
        assert probe() + probe() == ["0", "2"]
        home.unlink()
    assert len(list(tmp_path.rglob("kernels.first*.nbi"))) == 2


def test_two_processes_that_need_a_kernel_compile_it_once(probe):
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: probe()[2], range(2))) == ["0", "1"]


def test_a_kernel_is_not_compiled_where_it_may_only_be_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    one, token = jit.kernel(lambda: 1), turns.may_compile.set(False)
    try:
        with pytest.raises(turns.NotCachedError):
            one()
    finally:
        turns.may_compile.reset(token)
    assert one() == 1
