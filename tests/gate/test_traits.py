"""A subject declares what it is, and nothing is read from a name."""

import pytest

from silva_bench import InputError, Mode, subject
from silva_bench.checks import plan

SDIRK = {
    "a": [[1 - 0.5**0.5, 0], [0.5**0.5, 1 - 0.5**0.5]],
    "b": [0.5**0.5, 1 - 0.5**0.5],
    "c": [1 - 0.5**0.5, 1],
}


def anything(*arguments, **options):
    raise AssertionError("declaring calls nothing")


@pytest.mark.parametrize(
    ("function", "declaration", "message"),
    [
        ("fixed_point", lambda: {"backward": "exact"}, "unknown gradient backward='exact'"),
        ("fixed_point", lambda: Mode(traits=["acelerated"]), "did you mean 'accelerated'"),
        ("fixed_point", lambda: Mode(traits="accelerated"), "must be a list"),
        ("fixed_point", lambda: Mode(traits=["no-constraints"]), "applies only to dae_step"),
        ("dae_step", lambda: {}, "needs a tableau"),
        ("dae_step", lambda: {"tableau": "sdirk-2"}, "unknown tableau 'sdirk-2'.*your own"),
        ("dae_step", lambda: Mode(tableau=SDIRK), "a, b, c and order"),
        ("dae_step", lambda: Mode(tableau=SDIRK | {"order": 5}), "from 1 to 4"),
        ("dae_step", lambda: Mode(tableau=SDIRK | {"order": 2, "c": [1]}), "shaped"),
    ],
)
def test_an_unknown_declaration_is_refused(function, declaration, message):
    with pytest.raises(InputError, match=message):
        subject(name="s", backend="torch", modes={function: {"m": declaration()}}, **{function: anything})


@pytest.mark.parametrize("bad", [{"errors": RuntimeError}, {"errors": ["x"]}, {"default_tol": 1e-6}])
def test_bad_errors_and_default_tolerances_are_refused(bad):
    with pytest.raises(InputError, match=f"{next(iter(bad))} must"):
        subject(name="s", backend="torch", fixed_point=anything, **bad)


def checks_of(write, mode, name="m"):
    spec = write(
        "S = subject(name='s', backend='torch', fixed_point=lambda *arguments, **options: None,\n"
        f"    modes={{'fixed_point': {{{name!r}: {mode}}}}})"
    )
    return {case.check for case in plan([spec])}


def test_traits_choose_the_checks_and_names_do_not(write):
    plain = checks_of(write, "{}")
    assert checks_of(write, "{}", "autograd-newton-krylov-picard") == plain
    assert checks_of(write, "Mode({'backward': 'exact'}, backward='implicit')") == plain
    assert checks_of(write, "Mode(traits=['accelerated', 'matrix-free'])") - plain == {
        "acceleration",
        "memory-width",
    }
    approximate = checks_of(write, "Mode(traits=['approximate-gradient'])")
    assert "value" in approximate and not approximate & {"gradient", "jfb", "backends-agree"}
    assert "jfb" in checks_of(write, "Mode({'steps': 1}, backward='jfb')")


CONJUGATE_GRADIENTS = """
from silva_bench.faults.linear import Gmres

class Conjugate(Gmres):
    def solve(self, matvec, b, preconditioner, *, tol, max_iter, restart):
        x, residual, direction, previous = torch.zeros_like(b), b, 0 * b, 1.0
        for _ in range(max_iter):
            if not residual.norm() > tol * b.norm():
                break
            scaled = preconditioner(residual)
            direction, previous = scaled + (residual @ scaled) / previous * direction, residual @ scaled
            image = matvec(direction)
            length = previous / (direction @ image)
            x, residual = x + length * direction, residual - length * image
        return x, self.is_solved(b - matvec(x), b, 2 * tol), (b - matvec(x)).norm()

S = subject(name="cg", backend="torch", linear_solve=Conjugate().linear_solve, traits={traits})
"""


def test_conjugate_gradients_pass_only_as_positive_definite(write, run):
    checks = "value", "scale", "restart", "preconditioner", "no-solution", "small-budget"
    declared = run(write(CONJUGATE_GRADIENTS.format(traits=["symmetric-positive-definite"])), *checks)
    assert {record.verdict for record in declared} == {"pass"}
    assert any(record.failed for record in run(write(CONJUGATE_GRADIENTS.format(traits=[])), "value"))


OWN_METHOD = """
class Own(Stepper):
    def coefficients(self, tableau, like):
        return [like.new_tensor({sdirk}[part]) for part in "abc"]

def step(dynamics, constraint, *arguments, tol, max_iter, time_dependent=False):
    assert constraint is None or not {traits}
    return Own().dae_step(dynamics, constraint, *arguments, tableau="", tol=tol, max_iter=max_iter)

def dae_step(dynamics, constraint, params, y, z, time, step_size, *, tol, max_iter, time_dependent=False):
    return step(dynamics, constraint, params, y, z, time, step_size, tol=tol, max_iter=max_iter)

MODES = {{"sdirk": Mode(tableau={sdirk} | {{"order": {order}}})}}
S = subject(name="own", backend="torch", dae_step=dae_step, dae_rollout=rollout_of(dae_step),
    modes={{"dae_step": MODES, "dae_rollout": MODES}}, traits={traits})
"""


@pytest.mark.parametrize("traits", [[], ["no-constraints"]])
def test_a_tableau_of_ones_own_is_verified_with_or_without_constraints(write, run, traits):
    checks = {"step", "time", "stages", "order", "no-root", "second-derivative", "large-batch"}
    spec = write(OWN_METHOD.format(sdirk=SDIRK, order=2, traits=traits))
    records = run(spec, *checks, "index", "stiff-order", dtypes=["float64"])
    assert [(record.check, record.message) for record in records if record.failed] == []
    assert checks <= {record.check for record in records if record.verdict == "pass"}
    overclaimed = run(write(OWN_METHOD.format(sdirk=SDIRK, order=3, traits=traits)), "order")
    assert {record.verdict for record in overclaimed} == {"fail"}
