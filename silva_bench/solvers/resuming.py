"""Where `check_gradient` can resume a traced solve, and carry it on to the exact root.

It does so by repeating the body of each loop. Our solvers' loops hold their finished rows still, so while
it traces a model, each solve ends in a loop of plain steps that runs zero times.
"""

from contextvars import ContextVar

from silva_bench.backends import AdjointSolve, Array, Backend, Map

is_wanted = ContextVar("resuming_is_wanted", default=False)


def resumable(be: Backend, step: Map, x: Array, damping: float, approximate: bool = False) -> Array:
    """`x` as it is, which stands for a fixed point of `step`."""
    if not is_wanted.get():
        return x

    def damped(z: Array) -> Array:
        return z + damping * (step(z) - z)

    # The check takes a loop of fixed length for an approximation, and one with a condition for a solve.
    return be.detached(
        lambda: be.repeat(0, damped, x) if approximate else be.while_loop(lambda _: False, damped, x)
    )


def resumable_linear(
    be: Backend, solve: AdjointSolve, damping: float, approximate: bool = False
) -> AdjointSolve:
    """The same for `solve`, which solves or approximates `x = rhs + product(x)`."""

    def solve_resumably(product: Map, rhs: Array, transposed: bool) -> Array:
        return resumable(
            be, lambda x: rhs + product(x), solve(product, rhs, transposed), damping, approximate
        )

    return solve_resumably if is_wanted.get() else solve
