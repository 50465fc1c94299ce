import subprocess
import sys

import numba

from thali.inference.numerics import jit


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
