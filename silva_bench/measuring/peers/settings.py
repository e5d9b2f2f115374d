"""The settings that all sides of the table share."""

TOL = 1e-9
# Plain iteration at a contraction of 0.99 needs about 2,000.
MAX_ITER = 4000
MAX_RESTARTS = MAX_ITER // 20
# The peers' default ridges are absolute, and switch Anderson off once residuals are small.
RIDGE = 1e-30
# From this contraction on, long histories and Newton's method leave plain iteration far behind.
SLOW = 0.95
