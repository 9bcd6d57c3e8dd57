"""`rl-gate demo`: a tiny real training run, and the faults that can be put into it."""
