"""From the input to stored rows: parse, check, transform, and cut into cells."""
