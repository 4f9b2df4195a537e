"""`replan eval`: strategies on a suite of tasks, under one budget."""
