"""What a fixed-point solve is asked for."""

from dataclasses import dataclass

SOLVERS = ("auto", "picard", "anderson", "broyden", "newton", "newton_krylov")
LINEAR_SOLVERS = ("auto", "gmres", "picard", "dense")


@dataclass(frozen=True)
class Options:
    solver: str
    tol: float | None
    """None also asks for each entry to be accurate."""
    max_iter: int
    rounding_unit: float
    """The machine epsilon of the function, which autocast or TF32 make larger than its dtype's."""
    damping: float = 1.0
    history: int | None = None
    restart: int = 30
    probes_wait: int = 0
    """Iterations for which a row whose norm passes goes on with the others, if theirs does not."""
