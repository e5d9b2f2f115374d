"""Every public name shows a real signature, and its docstring names each argument."""

import inspect
import pickle

import pytest

import silva_bench.jax
import silva_bench.torch

CALLED = [
    name
    for name in silva_bench.torch.__all__
    if name.startswith(("SILVA", "DEQ", "Solver")) or name.islower()
]


@pytest.mark.parametrize("name", CALLED)
def test_a_public_name_documents_each_argument(on, name):
    public = getattr(on.api, name)
    parameters = inspect.signature(public).parameters
    documented = inspect.cleandoc(public.__doc__).partition("Args:")[2].partition("\n\n")[0]
    assert [argument for argument in parameters if f"\n    {argument}: " not in documented] == []
    assert pickle.loads(pickle.dumps(public)) is public


def test_a_jax_layer_is_called_with_the_arguments_of_forward():
    assert "step_size" in inspect.signature(silva_bench.jax.SILVAImplicitDAEStep.__call__).parameters
