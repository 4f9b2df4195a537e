"""The recovery benchmark. Its method and results are in docs/benchmarks.md."""
