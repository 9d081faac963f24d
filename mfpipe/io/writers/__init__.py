"""Output formats, and putting an output safely in its place."""
