"""`rl-gate export-of`."""
