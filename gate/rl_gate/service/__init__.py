"""The HTTP service, which keeps tapes and verdicts in a database, and what `push` and `status` do as its clients."""
