"""Retrodict's speed and latency against its peers. Run `python -m benchmarks --help`."""
