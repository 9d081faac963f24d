"""One module for each input format. `io.formats` recognises a file, and `io.choose_reader` opens it."""
