"""Train a convolutional deep equilibrium model on scikit-learn's 8 x 8 handwritten digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from silva_bench.torch import SolverConfig, solve_equilibrium

CHANNELS, BATCH, EPOCHS, TRAINING = 8, 50, 4, 1400
# A gradient needs few digits, and one slow row should not stop a run. Evaluation keeps the loud default.
FOR_TRAINING = SolverConfig(tol=1e-3, max_iter=30, backward_max_iter=30, on_failure="ignore")
FOR_EVALUATION = SolverConfig(tol=1e-4)


class ConvolutionalDEQ(nn.Module):
    def __init__(self):
        super().__init__()
        self.inject = nn.Conv2d(1, CHANNELS, 3, padding="same")
        self.cell = nn.Conv2d(CHANNELS, CHANNELS, 3, padding="same", bias=False)
        self.head = nn.Linear(CHANNELS * 64, 10)

    def forward(self, images):
        # Whatever does not depend on the state is worked out once, outside the function.
        injected = self.inject(images)
        config = FOR_TRAINING if self.training else FOR_EVALUATION
        result = solve_equilibrium(
            lambda z: torch.tanh(self.cell(z) / 2 + injected), torch.zeros_like(injected), config
        )
        return self.head(result.z.flatten(1)), result.converged


torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
model = ConvolutionalDEQ()
optimiser = torch.optim.Adam(model.parameters(), 5e-3)

for epoch in range(EPOCHS):
    solved = 0
    for rows in torch.randperm(TRAINING).split(BATCH):
        logits, converged = model(images[rows])
        loss = nn.functional.cross_entropy(logits, labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        solved += int(converged.sum())
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}, {solved / TRAINING:.0%} of the rows converged")

with torch.no_grad():
    accuracy = (model.eval()(images[TRAINING:])[0].argmax(1) == labels[TRAINING:]).float().mean()
print(f"accuracy on {len(labels) - TRAINING} held-out digits: {accuracy:.1%}")
assert accuracy > 0.85
