import numpy as np
import pymc as pm
import pytest
from pymc.step_methods.arraystep import BlockedStep

from thali.inference.diagnostics.calibration import calibrate


def normal_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", initval=0.5), observed=np.zeros(4))
    return model


class Conjugate(BlockedStep):
    """Draws from the exact posterior, with its width multiplied by `width`."""

    def __init__(self, vars, width):
        model = pm.modelcontext(None)
        self.vars = [model.rvs_to_values[vars[0]]]
        self.y = model.rvs_to_values[model["y"]].get_value()
        self.width, self.rng = width, np.random.default_rng()

    def step(self, point):
        return {"mean": np.array(self.rng.normal(self.y.sum() / 5, self.width / 5**0.5))}, []


@pytest.mark.parametrize(("width", "passes"), [(1.0, True), (0.25, False)])
def test_a_right_sampler_passes_and_an_overconfident_one_fails(width, passes):
    result = calibrate(
        normal_mean(),
        lambda draw: {"error": draw["mean"] - draw["y"].mean()},
        step=lambda: Conjugate([pm.modelcontext(None)["mean"]], width=width),
        simulations=50,
        draws=19,
        tune=0,
        random_seed=0,
    )
    assert result.passed is passes
    assert ("Not calibrated: the ranks of error" in repr(result)) is not passes


def test_models_that_cannot_be_simulated_are_refused():
    with normal_mean() as model:
        pm.Potential("extra", model["mean"])
    with pytest.raises(ValueError, match="Potential"):
        calibrate(model)
