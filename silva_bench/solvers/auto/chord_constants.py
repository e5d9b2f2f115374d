"""The tuned constants of the chord steps in a DAE rollout, each with its reason."""

MIN_SOLVES = 4
"""Stage systems (samples times steps) below which a shared inverse costs more than it saves."""
WIDTH_PER_SOLVE = 40
"""Each stage system repays about this many columns of the Jacobian that the shared inverse needs."""
MAX_WIDTH = 1024
"""Above this many unknowns, inverting one matrix takes longer than GMRES takes for a short rollout."""
DIRECT_ADJOINT_WIDTH = 8
"""Up to this many unknowns, an adjoint's matrix takes fewer products than its chord steps would."""
SAMPLES = 4
"""Rows whose Jacobians are averaged, so that one unusual row does not set the inverse of all."""
SAMPLED_WIDTH = 64
"""Wider states use one row: their Jacobians cost more, and differ less."""
STEP_LIMIT = 24
"""Newton takes over from more steps than this plus the width, since its own cost grows with the width."""
STALL_RATE = 0.8
"""Corrections that shrink more slowly than this, with the residual at rounding, are noise."""
REACH = 2
"""Steps that halve end within twice the first. A jump over the fold of a cubic goes at least 2.3 times it."""
PROBE_STEPS = 6
"""Enough for a mode that diverges to outgrow the others in a random error."""
DIAGONAL_FROM = 200
"""Above this many unknowns a dense inverse costs more than the equations, so a diagonal one goes first."""
DIAGONAL_RATE = 0.5
"""Slower than this, the diagonal inverse's extra steps cost more than the dense one's products."""

# Windows of steps that are solved at once.
SHORTEST_WINDOW = 3
"""A window costs about as much as two and a half single steps."""
LONGEST_WINDOW = 64
"""By then the fixed cost is small beside the steps', and a constant guess is ever less likely to converge."""
WINDOW_ENTRIES = 2**15
"""Unknowns in a window of chord steps. With more, arithmetic outweighs the overhead that a window saves."""
WINDOW_MATRIX_ENTRIES = 2**17
"""The same for the entries of Newton's matrices."""
NEWTON_FIRST_ENTRIES = 2048
"""Up to this many entries in one step's matrices, Newton's few iterations cost less than the chord's many."""
WINDOW_PATIENCE = 4
"""Iterations without progress before a window is cut short. A correction needs a few to cross it."""
WINDOW_REUSE = 1e-2
"""After a relative correction below this, the old matrices still gain two digits with each iteration."""
BRANCH_TOLERANCE = 1e-6
"""Each step is solved alone to this tolerance, which is enough to tell which root it leads to."""
SAME_ROOT = 1e-4
"""Two solves that agree to this share of each entry found the same root."""
