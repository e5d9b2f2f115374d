"""The tuned constants of the default solvers, each with its reason."""

FIRST_STEPS = 4
"""Unchecked iterations before the first check: enough to measure a rate, fewer than any real solve needs."""
GROWTH = 4
"""A run of unchecked iterations is at most this many times all before it, since early rates mislead."""
AIM = 2
"""Runs aim this far below the tolerance, since one check more costs as much as several iterations."""
ENTRY_AIM = 10
"""The same under the default tolerance, where the worst entry of a wide state lags the norm by about this."""
PROBES_WAIT = 150
"""For this many steps, entries are probed only once every row's norm passes: most solves then probe once."""

PLAIN_STEPS = 20
"""Extrapolation starts once more steps than this are expected. A cycle takes up to 16."""
DIFFERENCES = 6
"""Strides in a cycle. More resolve more modes, but float32 cannot tell them apart, and each holds a state."""
STRIDE_PACE = 64
"""The stride grows by two for each of this many steps taken: slow modes need long strides to show."""
LONGEST_STRIDE = 32
"""A contraction of 0.999 shows in float32 at this stride, and a cycle is still short beside the budget."""
PROMISED_FALL = 0.7
"""Extrapolating costs strides, so it must promise this share of the residual that plain steps would leave."""
SAVED_STRIDES = 3
"""One of the slowest rows must also gain this many strides, which is about what the trial and a check cost."""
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

# The chord steps of a DAE rollout.
CHORD_MIN_SOLVES = 4
"""Stage systems (samples times steps) below which a shared inverse costs more than it saves."""
CHORD_WIDTH_PER_SOLVE = 40
"""Each stage system repays about this many columns of the Jacobian that the shared inverse needs."""
CHORD_MAX_WIDTH = 1024
"""Above this many unknowns, inverting one matrix takes longer than GMRES takes for a short rollout."""
CHORD_SAMPLES = 4
"""Rows whose Jacobians are averaged, so that one unusual row does not set the inverse of all."""
CHORD_SAMPLED_WIDTH = 64
"""Wider states use one row: their Jacobians cost more, and differ less."""
CHORD_FIRST_STEPS = 3
"""The fewest steps from which a rate can be read, once the first one's transient has passed."""
CHORD_STEP_LIMIT = 24
"""Newton takes over from more steps than this plus the width, since its own cost grows with the width."""
CHORD_STALL_RATE = 0.8
"""Corrections that shrink more slowly than this, with the residual at rounding, are noise."""
CHORD_REACH = 2
"""Steps that halve end within twice the first. A jump over the fold of a cubic goes at least 2.3 times it."""
CHORD_PROBE_STEPS = 6
"""Enough for a mode that diverges to outgrow the others in a random error."""
DIAGONAL_FROM = 200
"""Above this many unknowns a dense inverse costs more than the equations, so a diagonal one goes first."""
DIAGONAL_RATE = 0.5
"""Slower than this, the diagonal inverse's extra steps cost more than the dense one's products."""
