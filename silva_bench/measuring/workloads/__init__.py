"""Each workload, defined once: a scalar loss, its seeded arrays and a NumPy reference for its gradient."""
