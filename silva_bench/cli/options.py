"""The options that all running commands share."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from silva_bench.cli.invocation import Invocation
from silva_bench.cli.preflight import installed_backends, require_loadable
from silva_bench.errors import InputError, require_choice
from silva_bench.records import DTYPES, MAX_SEED
from silva_bench.running.executor import DEFAULT_TIMEOUT

MAX_JOBS = 1024
MAX_TIMEOUT = 30 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    subjects: tuple[str, ...]
    problems: tuple[str, ...]
    seeds: tuple[int, ...]
    dtypes: tuple[str, ...]
    device: str
    cases: tuple[str, ...]
    out: Path | None
    jobs: int | None
    timeout: float
    resume: bool
    scheduler: str | None
    junit: Path | None
    baseline: Path | None
    update_baseline: bool
    reproducers: Path | None
    invocation: Invocation


def run_command(command: Callable[..., None]) -> Callable[..., None]:
    """Let typer see the shared options in place of `command`'s first parameter, a `RunOptions`."""
    own = [*inspect.signature(command, eval_str=True).parameters.values()][1:]
    context, *shared = inspect.signature(_shared_options).parameters.values()
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (context, *own, *shared)]

    @functools.wraps(command)
    def with_shared_options(**values: Any) -> None:
        own_values = {parameter.name: values.pop(parameter.name) for parameter in own}
        options = _shared_options(**values)
        require_loadable(options.subjects, options.problems, options.timeout)
        command(replace(options, subjects=options.subjects or installed_backends()), **own_values)

    with_shared_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_shared_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_shared_options


def _shared_options(
    context: typer.Context,
    subject: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name or FILE.py:NAME; repeatable. Default: each installed backend."),
    ] = None,
    problem: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this problem; repeatable.")
    ] = None,
    seed: Annotated[
        list[int] | None, Option(metavar="N", min=0, max=MAX_SEED, help="Repeatable. Default: 0.")
    ] = None,
    dtype: Annotated[list[str] | None, Option(metavar="NAME", help="float64 or float32; repeatable.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = "cpu",
    case: Annotated[list[str] | None, Option(metavar="ID", help="Only this case; repeatable.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the records go. Default: a new folder in runs/.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, max=MAX_JOBS, help="Worker processes. Default: one per core.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Time allowed to each case.")] = DEFAULT_TIMEOUT,
    resume: Annotated[bool, Option("--resume", help="Continue the interrupted run in --out.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Write JUnit XML.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Known failures (TOML), which do not block.")
    ] = None,
    update_baseline: Annotated[
        bool, Option("--update-baseline", help="Add new failures to --baseline and drop stale entries.")
    ] = False,
    reproducers: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Write a script for each failed case.")
    ] = None,
) -> RunOptions:
    for name in dtype or ():
        require_choice("dtype", name, DTYPES)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        require_choice("device", device, ["cpu", "cuda", "cuda:0"])
    if not 0 < timeout <= MAX_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {MAX_TIMEOUT} seconds, not {timeout:g}")
    if resume and not out:
        raise InputError("--resume needs --out, the folder of the run to continue")
    if update_baseline and not baseline:
        raise InputError("--update-baseline needs --baseline FILE")
    if jobs and scheduler:
        raise InputError("--jobs counts local processes; with --scheduler, the cluster's workers decide")
    return RunOptions(
        subjects=_distinct([os.path.normpath(spec) if ".py:" in spec else spec for spec in subject or ()]),
        problems=_distinct(problem),
        seeds=_distinct(seed) or (0,),
        dtypes=_distinct(dtype),
        device=device,
        cases=_distinct(case),
        out=out,
        jobs=jobs,
        timeout=timeout,
        resume=resume,
        scheduler=scheduler,
        junit=junit,
        baseline=baseline,
        update_baseline=update_baseline,
        reproducers=reproducers,
        invocation=Invocation.of(context),
    )


def _distinct(values: Sequence[Any] | None) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values or ()))
