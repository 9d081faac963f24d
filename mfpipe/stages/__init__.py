"""The stages that methods share, from the input to the neighbour graph and from coordinates to the result."""
