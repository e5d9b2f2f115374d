"""A user's workload."""

import torch

import silva_bench


def build(width):
    inputs = torch.randn(2, width)
    return lambda model: model(inputs).tanh().sum(), torch.nn.Linear(width, width)


MODEL = silva_bench.workload(name="small", backend="torch", build=build, widths=(4, 8))
