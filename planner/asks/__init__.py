"""The `ask` action: an outside agent submits the work, and the checks say whether it counts."""
