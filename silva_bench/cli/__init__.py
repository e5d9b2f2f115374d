"""The command line. Each command is the function `command` in the module of its name."""

from silva_bench.cli.app import main

__all__ = ["main"]
