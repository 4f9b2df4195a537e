"""The ladder from a retry to a bridge. Start with `ladder.py`."""
