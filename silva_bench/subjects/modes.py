"""A mode: the keywords that a subject's function is called with, and what it declares about itself."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from silva_bench.errors import InputError, require_choice
from silva_bench.subjects.methods import Method, read_method
from silva_bench.subjects.signatures import CONVENTIONS

ACCELERATED = "accelerated"
MATRIX_FREE = "matrix-free"
USES_HISTORY = "uses-history"
ONE_EVALUATION = "one-evaluation-per-iteration"
PLAIN_LIMIT = "plain-limit"
BEYOND_CONTRACTIONS = "beyond-contractions"
PRINCIPAL_ROOT = "principal-root"
ONE_SIDED_TIMES = "one-sided-times"
APPROXIMATE_GRADIENT = "approximate-gradient"
IGNORES_ADJOINT_FAILURE = "ignores-adjoint-failure"
POSITIVE_DEFINITE = "symmetric-positive-definite"
NO_CONSTRAINTS = "no-constraints"
STIFF = "stiff"
SUBLINEAR_MEMORY = "sublinear-memory"
CONTINUOUS_ADJOINT = "continuous-adjoint"
FORWARD_MODE_ONLY = "forward-mode-only"
NO_TIME_GRADIENT = "no-time-gradient"
TUNED = "tuned"

# The functions that each trait says something about.
TRAITS = {
    ACCELERATED: ("fixed_point",),
    MATRIX_FREE: ("fixed_point", "physics_loss", "dae_step", "dae_rollout"),
    USES_HISTORY: ("fixed_point",),
    ONE_EVALUATION: ("fixed_point",),
    PLAIN_LIMIT: ("fixed_point",),
    BEYOND_CONTRACTIONS: ("fixed_point",),
    PRINCIPAL_ROOT: ("dae_step", "dae_rollout"),
    ONE_SIDED_TIMES: ("dae_rollout",),
    APPROXIMATE_GRADIENT: ("fixed_point", "physics_loss"),
    IGNORES_ADJOINT_FAILURE: ("fixed_point",),
    POSITIVE_DEFINITE: ("linear_solve",),
    NO_CONSTRAINTS: ("dae_step", "dae_rollout"),
    STIFF: ("ode_solve",),
    SUBLINEAR_MEMORY: ("ode_solve",),
    CONTINUOUS_ADJOINT: ("ode_solve",),
    FORWARD_MODE_ONLY: ("ode_solve",),
    NO_TIME_GRADIENT: ("ode_solve",),
    TUNED: tuple(CONVENTIONS),
}
POLICIES = ("implicit", "jfb", "neumann", "phantom", "shine", "unrolled")


class Mode(Mapping[str, Any]):
    """One way to call a subject's function. It reads as the dict of its keywords.

    Args:
        keywords: passed to the function in every call.
        traits: what holds in this mode. The first ten add checks, and the others withhold some.
            "accelerated": it needs far fewer iterations than Picard's method.
            "matrix-free": its memory is linear in the width.
            "uses-history": its option `history` changes the iteration.
            "one-evaluation-per-iteration": its reported iterations count the calls of the map.
            "plain-limit": where plain iteration converges, it finds that limit, even if rows are coupled.
            "beyond-contractions": it finds a map's only root even where plain iteration does not.
            "principal-root": a step ends on the root that continues from a step of zero, or fails.
            "one-sided-times": an input that switches at a time of the grid acts only on its own side.
            "stiff": it is meant for stiff ODEs.
            "sublinear-memory": its gradient's memory grows no faster than the square root of the steps.
            "continuous-adjoint": its gradient solves the adjoint ODE, and is not its own steps' derivative.
            "forward-mode-only": it has tangents but no gradients.
            "no-time-gradient": it reads the output times as plain numbers.
            "approximate-gradient": its gradient follows none of the formulas that `backward` can name.
            "ignores-adjoint-failure": it returns an adjoint that did not converge, as it was told to.
            "symmetric-positive-definite": it solves only such linear systems.
            "no-constraints": it steps only ODEs.
            "tuned": one of many settings to time, which is verified only when named or in thorough runs.
        backward: the formula of its gradient: "implicit" (the exact one), "jfb", "neumann", "phantom",
            "shine" or "unrolled". Default: the keyword `backward`, or else "implicit".
        tableau: its Runge-Kutta method, as a name such as "radau-iia-3" or as a dict of the coefficients
            "a", "b" and "c" and the "order". Default: the keyword `tableau`.
        order: makes an `ode_solve` a fixed-step method of this order. Default: it is adaptive.
        default_tol: as the subject's, for an `ode_solve` or a `dae_solve`, whose tolerance bounds a step.
    """

    def __init__(
        self,
        keywords: Mapping[str, Any] | None = None,
        *,
        traits: Iterable[str] = (),
        backward: str | None = None,
        tableau: str | Mapping[str, Any] | None = None,
        order: int | None = None,
        default_tol: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(keywords, Mapping | None):
            raise InputError(f"a mode's keywords must be a dict, not {keywords!r}")
        self.keywords = dict(keywords or {})
        self.traits = read_names("traits", traits, TRAITS)
        self.backward = self.keywords.get("backward", "implicit") if backward is None else backward
        self.tableau = self.keywords.get("tableau") if tableau is None else tableau
        self.order, self.default_tol = order, default_tol
        if order is not None and (type(order) is not int or order < 1):
            raise InputError(f"a mode's order must be a whole number from 1, not {order!r}")
        if self.backward not in POLICIES:
            raise InputError(
                f"unknown gradient backward={self.backward!r}; choose from {', '.join(POLICIES)}. If that "
                "keyword is your function's own, say what it computes: Mode(keywords, backward='implicit')"
            )

    def __getitem__(self, keyword: str) -> Any:
        return self.keywords[keyword]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keywords)

    def __len__(self) -> int:
        return len(self.keywords)

    def __repr__(self) -> str:
        return f"Mode({self.keywords!r}, traits={sorted(self.traits)}, backward={self.backward!r})"

    @property
    def exact(self) -> bool:
        """Whether its gradient claims to be the derivative."""
        return self.backward == "implicit" and APPROXIMATE_GRADIENT not in self.traits

    @property
    def method(self) -> Method:
        return read_method(self.tableau)

    def with_traits(self, traits: Iterable[str]) -> "Mode":
        """This mode with further traits."""
        traits = self.traits.union(traits)
        return Mode(
            self.keywords,
            traits=traits,
            backward=self.backward,
            tableau=self.tableau,
            order=self.order,
            default_tol=self.default_tol,
        )


def read_names(argument: str, names: Iterable[str], known: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"{argument} must be a list of names, not {names!r}")
    names = list(names)
    for name in names:
        require_choice(f"name in {argument}:", name, known)
    return frozenset(names)
