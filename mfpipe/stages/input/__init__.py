"""From the input to stored rows: parse, check, transform, and cut into cells.

These stages see any input as a table or a stream. File formats are in `mfpipe.io.readers`.
"""
