"""Small models of the kinds that are published. Each takes its equilibrium layer as `solve(f, z0)`."""

import torch
from torch import nn
from torch.nn import functional as F


class FixedMask(nn.Module):
    """Variational dropout: one mask for a whole solve."""

    def reset(self, like):
        self.mask = torch.empty_like(like).bernoulli_(0.8) / 0.8

    def forward(self, z):
        return z * self.mask


class ResidualCell(nn.Module):
    def __init__(self, channels, wrap=lambda layer: layer):
        super().__init__()
        self.widen, self.narrow = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        for layer in (self.widen, self.narrow):
            nn.init.normal_(layer.weight, std=0.01)
            wrap(layer)
        self.norms = nn.ModuleList(nn.GroupNorm(2, channels) for _ in range(3))
        self.dropout = FixedMask()

    def forward(self, z, x):
        hidden = self.dropout(self.norms[0](self.widen(z).relu()))
        return self.norms[2](F.relu(z + self.norms[1](x + self.narrow(hidden))))


class ResNet(nn.Module):
    input_shape = (4, 3, 6, 6)

    def __init__(self, solve, channels=8, **options):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, channels, 3, padding=1), nn.BatchNorm2d(channels))
        self.cell, self.head, self.solve = ResidualCell(channels, **options), nn.Linear(channels, 5), solve

    def forward(self, images):
        x = self.stem(images)
        self.cell.dropout.reset(x)
        return self.head(self.solve(lambda z: self.cell(z, x), torch.zeros_like(x)).mean((2, 3)))


class MultiscaleCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(size, size, 3, padding=1) for size in (4, 8))
        self.down, self.up = nn.Conv2d(4, 8, 3, stride=2, padding=1), nn.Conv2d(8, 4, 1)
        self.norms = nn.ModuleList(nn.GroupNorm(2, size) for size in (4, 8))

    def forward(self, states, injections):
        for index, branch in enumerate(self.branches):
            states[index] = F.relu(injections[index] + 0.5 * branch(states[index]))
        fine, coarse = states
        fused = fine + F.interpolate(self.up(coarse), scale_factor=2), coarse + self.down(fine)
        return [norm(F.relu(part)) for norm, part in zip(self.norms, fused, strict=True)]


class Multiscale(nn.Module):
    """Its solver sees the two resolutions as one vector."""

    input_shape = (2, 3, 8, 8)

    def __init__(self, solve):
        super().__init__()
        self.stems = nn.ModuleList([nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(3, 8, 2, stride=2)])
        self.cell, self.head, self.solve = MultiscaleCell(), nn.Linear(12, 5), solve

    def forward(self, images):
        injections = [2 * stem(images) for stem in self.stems]

        def unpack(z):
            parts = z.split([x[0].numel() for x in injections], 1)
            return [part.reshape(x.shape) for part, x in zip(parts, injections, strict=True)]

        def pack(parts):
            return torch.cat([part.flatten(1) for part in parts], 1)

        z = self.solve(lambda z: pack(self.cell(unpack(z), injections)), 0 * pack(injections).detach())
        return self.head(torch.cat([part.mean((2, 3)) for part in unpack(z)], 1))


class AttentionCell(nn.Module):
    def __init__(self, width, detach_keys):
        super().__init__()
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.norms, self.detach_keys = nn.ModuleList(nn.LayerNorm(width) for _ in range(2)), detach_keys

    def forward(self, z, x):
        memory = z.detach() if self.detach_keys else z
        z = self.norms[0](0.5 * z + x + self.attention(z, memory, memory)[0])
        return self.norms[1](z + self.mlp(z))


class Transformer(nn.Module):
    input_shape = (2, 6, 4)

    def __init__(self, solve, width=16, detach_keys=False):
        super().__init__()
        self.embed, self.head = nn.Linear(4, width), nn.Sequential(nn.Dropout(0.1), nn.Linear(width, 5))
        self.cell, self.solve = AttentionCell(width, detach_keys), solve

    def forward(self, tokens):
        x = 2 * self.embed(tokens.float().to(self.embed.weight.dtype))
        return self.head(self.solve(lambda z: self.cell(z, x), torch.zeros_like(x))[:, -1])


class Deblurring(nn.Module):
    """Proximal gradient descent with a learned denoiser, so the transition is a method and not a module."""

    input_shape = (2, 1, 10, 10)

    def __init__(self, solve):
        super().__init__()
        layers = nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 1, 3, padding=1)
        self.denoiser, self.step_size, self.solve = (
            nn.Sequential(*layers),
            nn.Parameter(torch.tensor(0.9)),
            solve,
        )
        self.kernel = torch.tensor([[[[0, 0.05, 0], [0.05, 0.8, 0.05], [0, 0.05, 0]]]])

    def blur(self, image):
        return F.conv2d(image, self.kernel.to(image), padding=1)

    def iterate(self, image, measured):
        image = image - 0.5 * self.step_size * self.blur(self.blur(image) - measured)
        return image - 0.3 * self.denoiser(image)

    def forward(self, measured):
        return self.solve(lambda image: self.iterate(image, measured), measured).flatten(1)[:, ::20]


class TwoLayers(nn.Module):
    """Two equilibria in a row, each with a map written inline."""

    input_shape = (8, 4)

    def __init__(self, solve, second=None, radius=0.8):
        super().__init__()
        self.inject, self.head = nn.ModuleList([nn.Linear(4, 12), nn.Linear(12, 12)]), nn.Linear(12, 5)
        self.mix = nn.ParameterList(
            radius * torch.linalg.qr(torch.randn(12, 12))[0].contiguous() for _ in range(2)
        )
        self.solves = solve, second or solve

    def forward(self, h):
        for inject, mix, solve in zip(self.inject, self.mix, self.solves, strict=True):
            x = inject(h)
            h = solve(lambda z, x=x, mix=mix: torch.tanh(z @ mix + x), torch.zeros_like(x))
        return self.head(h)


class BareLoop(nn.Module):
    """The map is no function at all, only the body of a loop."""

    input_shape = (8, 4)

    def __init__(self, tol=None, adjoint_steps=0):
        super().__init__()
        self.inject, self.mix, self.head = nn.Linear(4, 12), nn.Linear(12, 12, bias=False), nn.Linear(12, 5)
        nn.init.orthogonal_(self.mix.weight, gain=0.9)
        self.tol, self.adjoint_steps = tol, adjoint_steps

    def forward(self, inputs):
        x = 0.5 * self.inject(inputs)
        z = torch.zeros_like(x)
        with torch.set_grad_enabled(self.tol is None):
            for _ in range(200):
                z, before = torch.tanh(self.mix(z) + x), z
                if self.tol and (z - before).norm() < self.tol * z.norm():
                    break
        z = torch.tanh(self.mix(z) + x)
        slope = 1 - z.detach() ** 2

        def adjoint(cotangent):
            u = cotangent
            for _ in range(self.adjoint_steps):
                u = cotangent + (u * slope) @ self.mix.weight
            return u

        z.register_hook(adjoint)
        return self.head(z)


def classifying(model, dtype):
    """`(loss, model)` for random data, which the loss captures."""
    inputs = torch.randn(model.input_shape).to(dtype)
    labels = torch.randint(5, (len(inputs),))
    return lambda model: F.cross_entropy(model(inputs), labels), model.to(dtype)
