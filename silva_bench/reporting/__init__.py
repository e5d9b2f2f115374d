"""Runs as a web page, Markdown, CSV, figures and a DataFrame. None of it needs a framework."""

from silva_bench.reporting.frame import load_results

__all__ = ["load_results"]
