"""Each fault that only a real program would meet is caught by the check that was written for it."""

import pytest


@pytest.mark.parametrize(
    ("fault", "check", "quantity"),
    [
        ("mean-residual-of-rows", "large-batch", "root"),
        ("last-chunk-without-adjoint", "large-batch", "gradient"),
        ("one-norm-for-the-adjoint", "cotangent-rows", "each row's gradient in x"),
        ("stall-is-convergence", "slow-contraction", "root from nearby"),
        ("only-leaves-get-gradients", "arguments", "computed inputs"),
        ("cotangent-overwritten", "arguments", "two calls in one graph"),
        ("strides-ignored", "arguments", "strided inputs"),
        ("frozen-first-parameter-skips-adjoint", "partly-frozen", "first input frozen"),
        ("tied-parameters-counted-twice", "aliasing", "one tensor as two parameters"),
        ("start-overwritten", "aliasing", "the input as the start"),
        ("batch-axis-guessed", "shapes", "shape (6, 6)"),
        ("loose-in-evaluation", "grad-mode", "no_grad"),
        ("root-cached-by-identity", "call-history", "after an optimiser step"),
        ("default-tolerance-looser-than-declared", "default-settings", "root"),
        ("approximate-gradient-is-zero", "gradient-direction", "direction of the gradient in x"),
        ("approximate-loss-gradient-is-zero", "gradient-direction", "direction of the gradient in bias"),
        ("built-in-transition-sign", "built-in-layers", "prediction and time derivative"),
        ("mirror-step-is-exponential", "step", "value"),
        ("factor-sensitivity-unpenalised", "non-square-sensitivity", "4 inputs, 2 states, penalty 0.3"),
    ],
)
def test_a_fault_is_caught_by_a_wrong_value(run, fault, check, quantity):
    (record,) = (record for record in run(fault, check, dtypes=["float64"]) if record.quantity == quantity)
    assert record.verdict == "fail" and record.error > 10 * record.bound


def test_the_property_search_varies_the_way_of_calling(run):
    (record,) = run("strides-ignored", "property", dtypes=["float64"], thorough=True)
    assert record.verdict == "fail" and "style=strided inputs" in record.message
