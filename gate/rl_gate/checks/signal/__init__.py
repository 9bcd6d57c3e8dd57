"""The least that any run which trained must show."""
