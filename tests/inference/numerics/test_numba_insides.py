"""One test for each private part of Numba that we use. A failure names the part that changed."""

import gc
import re
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose

from thali.inference.numerics import jit, simd
from thali.inference.numerics.pinning import by_pointer, pin


def test_only_numerics_imports_numba():
    numerics = Path(jit.__file__).parent
    files = [*numerics.parent.rglob("*.py"), *(numerics.parents[1] / "models").rglob("*.py")]
    imports = re.compile(r"^\s*(from|import) (numba|llvmlite)\b", re.MULTILINE)
    assert {file.parent for file in files if imports.search(file.read_text())} == {numerics}


def test_magic_tuple_names_the_processor():
    assert jit.TARGET.split()[1] == (numba.config.CPU_NAME or binding.get_host_cpu_name())


def test_the_dispatcher_keeps_its_cache_in_the_file_that_we_give_it():
    @jit.kernel
    def one():
        return 1

    assert one() == 1
    pattern = f"*.one-{jit._digest(Path(__file__).parent)}-*.nbi"
    assert list(Path(one.stats.cache_path).glob(pattern))


def test_the_nrt_option_turns_reference_counting_off():
    def allocate():
        return np.zeros(3).sum()

    ordinary, lean = jit.helper(allocate), jit.lean(allocate)
    assert numba.njit(lambda: ordinary())() == 0
    with pytest.raises(numba.TypingError):
        numba.njit(lambda: lean())()


def test_get_call_template_gives_constants_one_version_of_a_helper():
    double = jit.lean(lambda x: 2 * x)
    assert numba.njit(lambda: double(1) + double(2))() == 6
    assert double.signatures == [(numba.int64,)]
    with pytest.raises(TypeError, match="Only kernels"):
        double(1)


def test_the_forceinline_option_marks_a_helper_for_inlining():
    double = jit.inlined(lambda x: 2 * x)
    assert numba.njit(lambda x: double(x))(1) == 2
    assert "alwaysinline" in double.inspect_llvm(double.signatures[0])


def test_a_helper_has_no_machine_code_of_its_own():
    double = jit.lean(lambda x: 2 * x)
    assert numba.njit(lambda x: double(x))(1) == 2
    [compiled] = double.overloads.values()
    assert not compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@by_pointer
class Pair(NamedTuple):
    step: float
    values: np.ndarray


def test_a_tuple_is_pinned_without_copying_and_kept_alive():
    @numba.njit
    def advance(pair):
        pair.values[1] += pair.step
        return pair.values[1]

    pinned = pin(Pair(0.5, np.ones(2)))
    gc.collect()
    assert [advance(pinned), advance(pinned)] == [1.5, 2.0]
    assert pinned.value.values.tolist() == [1.0, 2.0]


class Assorted(NamedTuple):
    flag: bool
    small: np.int32
    inner: Pair
    last_flag: bool
    strided: np.ndarray
    several: tuple
    rng: np.random.Generator
    pinned: Pair


def test_our_structure_is_laid_out_as_numbas_data_model_is():
    @numba.njit
    def read(x):
        numbers = x.flag, x.small, x.inner.step, x.pinned.values.sum(), x.last_flag
        arrays = x.strided.copy(), x.strided.size, x.several[0], x.several[1].values[0]
        return numbers, arrays, (x.rng.random(), x.rng.standard_normal(), x.rng.integers(0, 9))

    strided, pair = np.arange(24, dtype=np.int16).reshape(4, 6)[::2, 1::2], Pair(0.5, np.ones(3))
    ours, numpys = np.random.default_rng(0), np.random.default_rng(0)
    found = read(
        pin(Assorted(False, np.int32(-7), pair, True, strided, (9, pin(pair)), ours, pin(pair)))
    )
    assert found[0] == (False, -7, 0.5, 3.0, True)
    assert (found[1][0].tolist(), *found[1][1:]) == (strided.tolist(), 6, 9, 1.0)
    assert found[2] == (numpys.random(), numpys.standard_normal(), numpys.integers(0, 9))
    assert ours.random() == numpys.random()


def test_lanes_lower_to_vectors_that_compute_as_numpy_does():
    @numba.njit
    def compute(x, out):
        lanes = simd.load(x, 1)
        simd.store(out, 0, simd.exp(2 - lanes) + simd.log(lanes) / simd.sqrt(lanes))
        return simd.total(simd.maximum(lanes, 3.0))

    x, out = np.linspace(0, 9, simd.WIDTH + 1), np.empty(simd.WIDTH)
    total, x = compute(x, out), x[1:]
    assert_allclose(total, np.maximum(x, 3).sum())
    assert_allclose(out, np.exp(2 - x) + np.log(x) / np.sqrt(x), rtol=1e-11)
