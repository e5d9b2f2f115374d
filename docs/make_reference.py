"""Write reference.md from the signatures and docstrings of the public names."""

import inspect
from enum import Enum
from pathlib import Path

import silva_bench
import silva_bench.jax
import silva_bench.torch

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Each public name, with its signature and the first paragraph of its docstring; `help(name)` has the rest.
After changing one, run `python docs/make_reference.py`, which writes this page."""
LAYERS = """## `silva_bench.torch` and `silva_bench.jax`

The two have the same names. The signatures are torch's, with a note where JAX's differs."""


def parameters(thing):
    """As written, without the types. An exception or an enumeration has none of interest."""
    if inspect.isclass(thing) and issubclass(thing, BaseException | Enum):
        return None
    found = inspect.signature(thing).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def short(parameter):
    """A default that is an object, such as a configuration, would fill the page."""
    plain = parameter.default is parameter.empty or len(repr(parameter.default)) < 30
    return parameter if plain else parameter.replace(default=...)


def summary(thing):
    """Of its own docstring, not of one that it inherits from the framework."""
    return " ".join((thing.__doc__ or "").split("\n\n")[0].split())


def entry(name, thing, on_jax=None):
    own = parameters(thing)
    call = "" if own is None else str(inspect.Signature([*map(short, own)])).replace("=Ellipsis", "=...")
    text = f"**`{name}`**{f'`{call}`' if call else ''}"
    text += f": {summary(thing)}" if summary(thing) else ""
    if on_jax is not None and own is not None:
        here, there = ([each.name for each in side] for side in (own, parameters(on_jax)))
        for change, first, second in (("adds", there, here), ("has no", here, there)):
            if names := [f"`{each}`" for each in first if each not in second]:
                text += f" JAX {change} {', '.join(names)}."
    return text


def methods(thing):
    """Those that this project defines, and not the framework."""
    if thing is silva_bench.torch.SolverConfig:  # its methods serve the solvers
        return {}
    return {
        name: method
        for name, method in (inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else [])
        if not name.startswith("_") and method.__module__.startswith("silva_")
    }


def entries(module, twin=None):
    for name in sorted(module.__all__, key=str.lower):
        if name.startswith("_") or (twin and name in silva_bench.__all__):
            continue
        thing, on_jax = getattr(module, name), twin and getattr(twin, name)
        yield f"- {entry(name, thing, on_jax)}"
        for method_name, method in methods(thing).items():
            # A torch module is called through `forward`, and a JAX one directly.
            called = "__call__" if method_name == "forward" else method_name
            yield f"  - {entry(called, method, on_jax and getattr(on_jax, called))}"


def reference():
    harness = "\n".join(entries(silva_bench))
    layers = "\n".join(entries(silva_bench.torch, silva_bench.jax))
    return "\n\n".join([INTRODUCTION, "## `silva_bench`", harness, LAYERS, layers]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
