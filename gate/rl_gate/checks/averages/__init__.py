"""What the checks do with a run that is known only by the averages of its steps."""
