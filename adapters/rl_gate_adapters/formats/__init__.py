"""Readers of the files that engines write by themselves. Each turns them into tape events. Not public API."""
