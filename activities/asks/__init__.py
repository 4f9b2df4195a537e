"""The effects of `ask`: writing what an agent is told, and seeing that the gate is as it was."""
