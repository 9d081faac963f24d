"""One module for each input format. `io.formats` recognises a file, and `io.sources` opens it."""
