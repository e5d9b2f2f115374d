import numpy as np
import pytest
from numpy.testing import assert_allclose


def mixing_loss(on, times, **config):
    model = on.api.SILVAPhysicsInformedEquilibrium(
        1,
        1,
        transition=lambda z, t: z.mean() / 2 + t,
        readout=lambda z: z,
        config=on.api.SolverConfig(**config),
    )
    return model.physics_loss(times, lambda t, y: 0 * y, initial_time=1.0, initial_state=0.0)


def test_a_declared_coupled_transition_moves_all_times_together(on):
    terms = on.run(lambda times: mixing_loss(on, times, anderson_batch_dims=0), [2.0, 4.0])
    assert_allclose(terms.prediction[:, 0], [5, 7])
    assert_allclose([terms.initial, terms.residual], [4, 4])


def test_an_undeclared_coupled_transition_is_refused(on):
    with pytest.raises((ValueError, RuntimeError), match="anderson_batch_dims=0"):
        on.run(lambda times: mixing_loss(on, times).total, [2.0, 4.0])


def test_each_solve_reports_apart(on):
    reports = []
    model = on.api.SILVAPhysicsInformedEquilibrium(
        4, 1, config=on.api.SolverConfig(monitor=reports.append), **on.key
    )

    def total(times):
        data = on.api.make_linear_ivp_dataset(dtype=times.dtype)
        start = {"initial_time": data.times[:1], "initial_state": data.initial_state}
        return model.physics_loss(times, data.dynamics, jacobian_weight=1e-3, **start, **on.key).total

    gradient = on.run(on.grad(total), np.linspace(0, 2, 5), dtype="float32")
    assert gradient.dtype == np.float32
    assert {report.solve for report in reports} == {"forward", "derivative", "derivative adjoint", "adjoint"}
    assert all(report.converged.all() for report in reports)


@pytest.mark.parametrize("part", ["times", "readout"])
def test_statistics_of_the_batch_are_refused(on, part):
    def stretch(values):
        return (values - values.min()) / (values.max() - values.min())

    def slope(times):
        scale, readout = (stretch, abs) if part == "times" else (abs, stretch)
        model = on.api.SILVAPhysicsInformedEquilibrium(
            1, 1, transition=lambda z, t: z / 2 + scale(t), readout=readout
        )
        return model.physics_loss(times, lambda t, y: y, initial_time=1.0, initial_state=0.0).total

    with pytest.raises((ValueError, RuntimeError), match="Normalise with constants"):
        on.run(slope, [1.0, 2.0, 4.0])
