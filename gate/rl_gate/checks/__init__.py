"""The checks. Each is a pure function of Evidence and its settings: it does no I/O, and yields all that it finds."""
