"""The model of a run. It is immutable, and nothing here reads a file."""
