"""What a fixed-point solve is asked for."""

from dataclasses import dataclass

SOLVERS = ("auto", "picard", "anderson", "broyden", "newton", "newton_krylov")
LINEAR_SOLVERS = ("auto", "gmres", "picard", "dense")


@dataclass(frozen=True)
class Options:
    solver: str
    tol: float
    max_iter: int
    damping: float = 1.0
    history: int | None = None
    restart: int = 30
