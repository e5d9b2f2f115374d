"""The command that was typed, and from it the command that reruns one case."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import typer

from silva_bench.records import Case

# These say where results go and who computes them. A rerun must not touch the first run's files.
_NOT_RERUN = (
    *("--out", "--resume", "--junit", "--baseline", "--update-baseline", "--reproducers"),
    *("--jobs", "--scheduler"),
)


@dataclass(frozen=True)
class Invocation:
    name: str
    given: dict[str, list[str]]
    """Each option that differs from its default, with its values. A switch has none."""
    arguments: list[str]

    @classmethod
    def of(cls, context: typer.Context) -> "Invocation":
        given: dict[str, list[str]] = {}
        arguments: list[str] = []
        for parameter in context.command.params:
            value = context.params.get(parameter.name or "")
            if value in (parameter.default, None, (), []):
                continue
            if isinstance(value, bool):
                given[(parameter.opts if value else parameter.secondary_opts)[0]] = []
            else:
                values = value if isinstance(value, list | tuple) else [value]
                if parameter.param_type_name == "argument":
                    arguments += map(str, values)
                else:
                    given[parameter.opts[0]] = [*map(str, values)]
        return cls(context.info_name or "", given, arguments)

    def command(self) -> str:
        return self._join(self.given)

    def resume(self, folder: Path) -> str:
        return self._join(self.given | {"--out": [str(folder)], "--resume": []})

    def rerun(self, case: Case | None = None) -> str:
        """The command that repeats `case` alone, or with no case the whole run."""
        options = {flag: values for flag, values in self.given.items() if flag not in _NOT_RERUN}
        if case:
            for name in ("subject", "problem", "seed", "dtype"):
                if (value := str(getattr(case, name))) in options.get(f"--{name}", ()):
                    options[f"--{name}"] = [value]
            options["--case"] = [case.id]
        return self._join(options)

    def _join(self, options: dict[str, list[str]]) -> str:
        words = ["silva-bench", self.name, *self.arguments]
        for flag, values in options.items():
            words += [word for value in values for word in (flag, value)] or [flag]
        return shlex.join(words)
