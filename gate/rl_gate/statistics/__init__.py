"""One rule: reduce the data to one number per independent unit, and put a one-sided 95% t bound on those."""
