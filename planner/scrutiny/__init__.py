"""What can be told of a plan, a command or a piece of code by reading it."""
