"""Have rewarded answers graded again, by a function or by a person. Only the command line ever runs a grader."""
