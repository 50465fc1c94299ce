import numba

from thali.inference.kernels import jit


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
