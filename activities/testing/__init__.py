"""Running a test suite, and judging its report from outside its process: for `tests`, and for any sandboxed check."""
