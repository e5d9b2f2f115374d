"""The tuned constants of the default solvers, each with its reason."""

FIRST_STEPS = 4
"""Unchecked iterations before the first check: enough to measure a rate, fewer than any real solve needs."""
GROWTH = 4
"""A run of unchecked iterations is at most this many times all before it, since early rates mislead."""
AIM = 2
"""Runs aim this far below the tolerance, since one check more costs as much as several iterations."""

PLAIN_STEPS = 40
"""Extrapolation starts once more steps than this are expected. Its cycles need about that many to pay."""
DIFFERENCES = 6
"""Strides in a cycle. More resolve more modes, but float32 cannot tell them apart, and each holds a state."""
STRIDE_PACE = 24
"""The stride grows by one for each of this many steps taken: slow modes need long strides to show."""
LONGEST_STRIDE = 32
"""A contraction of 0.999 shows in float32 at this stride, and a cycle is still short beside the budget."""
PROMISED_FALL = 0.7
"""An extrapolation costs a stride, so it is tried only if it promises this share of the plain residual."""
MISPREDICTION = 0.2
"""It is kept if its residual is the promised one to this share of the plain one: the map was linear."""

PATIENCE = 1000
"""Steps that plain iteration may wander without a new best residual, at most a third of the budget."""
PATIENCE_AFTER_RESCUE = 30
"""The same for the linear systems at a fixed point that plain iteration did not reach."""
PERIODIC = 1e-3
"""A row is on a periodic orbit if a whole cycle moves it by less than this share of one step."""
RESCUE_HISTORY = 10
"""Broyden's memory as a last resort. JAX reserves it in every solve, so it is kept to a cycle's size."""
RESCUE_RESTART = 20
"""The same for GMRES, which stagnates on a shorter cycle where eigenvalues lie on both sides of 1."""
