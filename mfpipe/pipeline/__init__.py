"""Whole jobs: each walks a list of stages over one store. The command line, Python and the flows all call these."""
