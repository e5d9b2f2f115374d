"""`check_gradient` on the collection of models, against the errors that their exact twins give."""

import sys
from pathlib import Path

import jax
import pytest

from silva_bench import check_gradient

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.model_collection import held_out, on_jax, on_torch  # noqa: E402

VARIANTS = [*on_torch.VARIANTS, *on_jax.VARIANTS, *held_out.VARIANTS]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_verdict_cause_and_error(variant):
    if variant.package:
        pytest.importorskip(variant.package)
    true_error = variant.true_error()
    with jax.enable_x64(variant.x64):
        result = check_gradient(*variant.prepared())
    assert not variant.shortfalls(result, true_error), f"the true error is {true_error:.2g}\n{result}"
