"""The scoreboard alone, as one Markdown page with its figures."""

from collections.abc import Iterator, Sequence

from silva_bench.measuring.tables import markdown_text
from silva_bench.reporting.content import Figure, Section
from silva_bench.reporting.results import Results


def scoreboard_files(
    results: Results, board: Section, figures: Sequence[Figure]
) -> Iterator[tuple[str, str]]:
    """Names and texts. The tables come first, since correctness decides before speed does."""
    *legend, on_work = map(markdown_text, board.notes)
    info = results.runs[0].info
    versions = info.get("versions") or {}
    frameworks = ", ".join(f"{name} {versions[name]}" for name in ("torch", "jax") if name in versions)
    blocks = [f"# {board.title}", *legend, *(table.markdown() for table in board.tables)]
    if figures:
        images = (f"![{markdown_text(figure.description)}]({figure.path})" for figure in figures)
        blocks += ["### Work against precision", on_work, "\n".join(images)]
    blocks.append(markdown_text(f"Measured by silva-bench with {frameworks}, on {info.get('hardware')}."))
    yield "scoreboard.md", "\n\n".join(blocks) + "\n"
    yield from ((figure.path, figure.svg) for figure in figures)
