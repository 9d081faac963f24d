"""From each piece's own coordinates to the result, and from a result to other rows."""
