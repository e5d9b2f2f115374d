"""End values of published initial-value problems, differential components first.

Akzo Nobel, ROBER and HIRES are from the Test Set for IVP Solvers (CWI and University of Bari). The power
network is that of DAE-PINN; its values, to nine decimals, are from a tight SciPy solve.
"""

AKZO_NOBEL = (
    0.1150794920661702,
    1.203831471567715e-3,
    0.1611562887407974,
    3.656156421249283e-4,
    1.708010885264404e-2,
    4.873531310307455e-3,
)
ROBER = (2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050)
HIRES = (
    7.371312573325668e-4,
    1.442485726316185e-4,
    5.888729740967575e-5,
    1.175651343283149e-3,
    2.386356198831331e-3,
    6.238968252742796e-3,
    2.849998395185769e-3,
    2.850001604814231e-3,
)
POWER_NETWORK = (0.016325733, -0.015990175, 0.029216580, -0.127837905, 1.019472273)

# Relative, of the least accurate entry: from the digits given, or from how far tight solves stay from them.
ACCURACY = {"akzo-nobel": 1e-13, "rober": 1e-13, "hires": 1e-13, "power-network": 5e-8}
