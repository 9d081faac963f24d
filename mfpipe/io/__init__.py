"""Users' files: reading inputs, and writing outputs."""
