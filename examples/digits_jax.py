"""Train a convolutional deep equilibrium model on scikit-learn's 8 x 8 handwritten digits, with Flax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from sklearn.datasets import load_digits

from silva_bench.jax import SolverConfig, solve_equilibrium

CHANNELS, BATCH, EPOCHS, TRAINING = 8, 50, 4, 1400
# A gradient needs few digits, and one slow row should not stop a run. Evaluation keeps the loud default.
FOR_TRAINING = SolverConfig(tol=1e-3, max_iter=30, backward_max_iter=30, on_failure="ignore")
FOR_EVALUATION = SolverConfig(tol=1e-4)


class ConvolutionalDEQ(linen.Module):
    @linen.compact
    def __call__(self, images, config):
        # Submodules are made outside the function, and what does not depend on the state is worked out once.
        injected, cell = linen.Conv(CHANNELS, (3, 3))(images), linen.Conv(CHANNELS, (3, 3), use_bias=False)
        result = solve_equilibrium(
            lambda z: jnp.tanh(cell(z) / 4 + injected), jnp.zeros_like(injected), config
        )
        return linen.Dense(10)(result.z.reshape(len(images), -1)), result.converged


digits = load_digits()
images, labels = digits.images[..., None].astype("float32") / 16, digits.target
model, optimiser = ConvolutionalDEQ(), optax.adam(5e-3)
weights = jax.jit(model.init, static_argnums=2)(jax.random.key(0), images[:BATCH], FOR_TRAINING)
moments = optimiser.init(weights)


@jax.jit
def train(weights, moments, images, labels):
    def objective(weights):
        logits, converged = model.apply(weights, images, FOR_TRAINING)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), converged

    (loss, converged), gradient = jax.value_and_grad(objective, has_aux=True)(weights)
    updates, moments = optimiser.update(gradient, moments)
    return optax.apply_updates(weights, updates), moments, loss, converged


shuffle = np.random.default_rng(0)
for epoch in range(EPOCHS):
    solved = 0
    for rows in shuffle.permutation(TRAINING).reshape(-1, BATCH):
        weights, moments, loss, converged = train(weights, moments, images[rows], labels[rows])
        solved += int(converged.sum())
    print(f"epoch {epoch + 1}: loss {loss:.3f}, {solved / TRAINING:.0%} of the rows converged")

logits, _ = jax.jit(model.apply, static_argnums=2)(weights, images[TRAINING:], FOR_EVALUATION)
accuracy = (logits.argmax(1) == labels[TRAINING:]).mean()
print(f"accuracy on {len(labels) - TRAINING} held-out digits: {accuracy:.1%}")
assert accuracy > 0.85
