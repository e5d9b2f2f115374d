"""The tuned constants of the default solvers, each with its reason."""

FIRST_STEPS = 6
"""Unchecked iterations before the first check: enough for a rate, and seldom more than a solve needs."""
GROWTH = 4
"""A run of unchecked iterations is at most this many times all before it, since early rates mislead."""
AIM = 1.4
"""Runs aim this far below the tolerance, since one check more costs as much as a few iterations."""
ENTRY_AIM = 10
"""The same under the default tolerance, where the worst entry of a wide state lags the norm by about this."""
PROBES_WAIT = 150
"""For this many steps, entries are probed only once every row's norm passes: most solves then probe once."""

PLAIN_STEPS = 10
"""Extrapolation starts once more steps than this are expected. A first cycle takes up to 8."""
DIFFERENCES = 6
"""Strides in a cycle. More resolve more modes, but float32 cannot tell them apart, and each holds a state."""
SINGLE_STRIDES = 20
"""Up to this many steps a stride is one step, since the map is still far from linear over longer cycles."""
STRIDE_PACE = 64
"""The stride grows by two for each of this many steps taken: slow modes need long strides to show."""
LONGEST_STRIDE = 32
"""A contraction of 0.999 shows in float32 at this stride, and a cycle is still short beside the budget."""
PROMISED_FALL = 0.7
"""Extrapolating costs strides, so it must promise this share of the residual that plain steps would leave."""
CYCLE_COST = 3
"""One of the slowest rows must also gain the trial's strides and this many steps, which the algebra costs."""
SLOWEST_SHARE = 0.7
"""Those are the rows that need at least this share of the most steps that any does."""
MISPREDICTION = 0.2
"""It is kept if its residual is the promised one to this share of the plain one: the map was linear."""

PATIENCE = 1000
"""Steps that plain iteration may wander without a new best residual, at most a third of the budget."""
PATIENCE_AFTER_RESCUE = 30
"""The same for the linear systems at a fixed point that plain iteration did not reach."""
SHORT_BUDGET = 60
"""With no more steps left than this, Anderson, which gains at every step, serves better than a few cycles."""
SPARE_SHARE = 0.7
"""It takes over if plain steps would use more than this share of them: their early rate is too hopeful."""
PERIODIC = 1e-3
"""A row is on a periodic orbit if a whole cycle moves it by less than this share of one step."""
RESCUE_RUN = 100
"""A run of Anderson or Broyden ends by this many steps, so that one hard row does not hold up the others."""
RESCUE_HISTORY = 10
"""Broyden's memory as a last resort. JAX reserves it in every solve, so it is kept to a cycle's size."""
RESCUE_RESTART = 20
"""The same for GMRES, which stagnates on a shorter cycle where eigenvalues lie on both sides of 1."""
SHORT_RESTART = 5
"""Its cycle on a short budget, where it only has to outpace plain steps, and a long one costs more."""
