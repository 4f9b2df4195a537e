"""The `tests` check: running a test suite, and judging its report from outside its process."""
