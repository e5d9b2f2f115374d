"""Every shortcut of the default solvers. A shortcut may change the time, never the answer."""
