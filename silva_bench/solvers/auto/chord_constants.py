"""The constants of the chord steps of a DAE rollout."""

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
