"""The state machine: it hands each event to the folders below, and decides what starts next."""
