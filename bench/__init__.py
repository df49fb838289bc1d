"""Benchmarks of ibexd. `python -m bench --help` lists the gateway suites."""
