"""Models with a known gradient error, on which `check_gradient` is judged."""
