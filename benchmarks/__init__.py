"""Every figure in docs/ comes from here. Run `python -m benchmarks --help`."""
