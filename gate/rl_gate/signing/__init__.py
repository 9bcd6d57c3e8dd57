"""Signed passes. `cryptography` is imported inside the functions that use it, so judging does not wait for it."""
