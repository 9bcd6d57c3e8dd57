"""Readers of logs that hold only step averages. Not public API."""
