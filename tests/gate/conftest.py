import itertools

import pytest

from silva_bench.checks import plan, run_case

PREAMBLE = """
import warnings
import numpy as np
import torch
from silva_bench import ConvergenceError, Mode, subject
from silva_bench.faults.plain import Plain
from silva_bench.faults.runge_kutta import Stepper
from silva_bench.subjects.dae_signatures import rollout_of
from silva_problems import DaeProblem, Equations, FixedPointProblem

def solve(f, params, z0, **budget):
    return Plain().fixed_point(f, params, z0, **budget)
"""


@pytest.fixture
def write(tmp_path):
    """Saves source that defines `S`, and gives its `FILE.py:S`."""
    numbers = itertools.count()

    def save(source):
        path = tmp_path / f"user_{next(numbers)}.py"
        path.write_text(PREAMBLE + source)
        return f"{path}:S"

    return save


@pytest.fixture
def run():
    def records(subject, *checks, **selection):
        return [record for case in plan([subject], checks=checks, **selection) for record in run_case(case)]

    return records
