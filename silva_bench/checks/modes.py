"""What a mode declares, as predicates for `Check.modes`."""

from collections.abc import Callable

from silva_bench.subjects.modes import IGNORES_ADJOINT_FAILURE, Mode

Predicate = Callable[[Mode], bool]


def has(trait: str) -> Predicate:
    return lambda mode: trait in mode.traits


def policy_is(*policies: str) -> Predicate:
    """The gradient follows one of these formulas."""
    return lambda mode: mode.backward in policies and (mode.exact or mode.backward != "implicit")


def both(first: Predicate, second: Predicate) -> Predicate:
    return lambda mode: first(mode) and second(mode)


def exact(mode: Mode) -> bool:
    return mode.exact


def loud_backward(mode: Mode) -> bool:
    return mode.exact and IGNORES_ADJOINT_FAILURE not in mode.traits


def solves(mode: Mode) -> bool:
    """Unrolling takes a fixed number of steps instead."""
    return mode.backward != "unrolled"
