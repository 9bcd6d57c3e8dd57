"""Where `no-collapse` looks for a fall."""
