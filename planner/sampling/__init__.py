"""Asking a proposer: when, for what, how many samples, and within which share of the budget."""
