"""A run's state, the messages that change it, and the moves that every decision is made of."""
