"""How fast replan is, alone and beside its peers. docs/benchmarks.md gives the method."""
