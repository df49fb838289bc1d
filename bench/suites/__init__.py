"""One module a suite. Each has `trials()`, and `RUNS`: how often they are run by default."""
