"""A user's subject with right values and a wrong gradient. It prints, and crashes in float32."""

import os

import torch

import silva_bench

print("importing the layer")


def fixed_point(f, params, z0, *, tol, max_iter):
    if z0.dtype == torch.float32:
        os.abort()
    z = z0
    with torch.no_grad():
        for _ in range(max_iter):
            z = f(params, z)
    return f(params, z)


SUBJECT = silva_bench.subject(name="detached", backend="torch", fixed_point=fixed_point)
