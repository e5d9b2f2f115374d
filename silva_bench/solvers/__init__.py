"""Iterative solvers on `(rows, n)` arrays, written once for both frameworks."""
