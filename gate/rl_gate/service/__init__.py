"""The HTTP service, which keeps tapes and verdicts in a database."""
