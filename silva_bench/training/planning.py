"""From a problem and settings to one case for each backend, dtype and seed."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec

from silva_bench.checks.problems import forms_of, list_problems
from silva_bench.errors import InputError, require_choice
from silva_bench.records import BACKENDS, Case
from silva_bench.subjects import install_hint
from silva_bench.subjects.loading import names_a_file
from silva_bench.training.settings import Settings
from silva_problems import OdeProblem, Problem
from silva_problems.daes import DaeProblem


def _construction(problem: Problem) -> str | None:
    if isinstance(problem, OdeProblem):
        return "physics"
    return "dae" if isinstance(problem, DaeProblem) and problem.parameters else None


def _choose(spec: str, construction: str | None) -> tuple[str, Problem]:
    if not names_a_file(spec):
        require_choice(
            "problem to train on", spec, sorted({p.name for p in list_problems() if _construction(p)})
        )
    forms = {name: form for form in forms_of(spec) if (name := _construction(form))}
    if not forms:
        raise InputError(f"{spec} is neither an OdeProblem nor a DaeProblem with parameters")
    construction = construction or ("physics" if "physics" in forms else "dae")
    require_choice(f"construction for {spec}:", construction, forms)
    return construction, forms[construction]


def plan(
    spec: str,
    backends: Sequence[str],
    settings: Settings,
    *,
    construction: str | None = None,
    seeds: Sequence[int] = (0,),
    dtypes: Sequence[str] = (),
    device: str = "cpu",
    max_iae: float | None = None,
) -> list[Case]:
    construction, problem = _choose(spec, construction)
    for backend in backends:
        require_choice("backend to train on", backend, BACKENDS)
    if max_iae is not None and not max_iae > 0:
        raise InputError(f"--max-iae must be above 0, not {max_iae}")
    if isinstance(problem, OdeProblem):
        completed = settings.completed(len(problem.initial_state))
    else:
        completed = settings.for_dae_fit()
    if completed.optimiser == "adam" and "jax" in backends and not find_spec("optax"):
        raise InputError(f"Adam on JAX needs optax; run: {install_hint('jax')}")
    given = {name: value for name, value in asdict(settings).items() if value != getattr(Settings, name)}
    template = Case(
        job="silva_bench.training.job:run",
        subject="",
        backend="",
        construction=construction,
        problem=spec,
        check="iae",
        mode=f"{completed.backward}/{completed.objective}/{completed.optimiser}",
        device=device,
        settings=given | ({"max_iae": max_iae} if max_iae else {}),
    )
    return [
        # JAX's seeds share one worker, and so one compilation; torch's spread over all.
        replace(
            template,
            subject=name,
            backend=name,
            dtype=dtype,
            seed=seed,
            group=f"jax/{dtype}" * (name == "jax"),
        )
        for name in backends
        for dtype in dtypes or ("float64",)
        for seed in seeds
    ]
