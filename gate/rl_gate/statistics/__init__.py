"""Bounds on gains, the search for falls, and the figures of a verdict. docs/statistics.md gives the methods."""
