"""From neighbour lists to the graph that methods are fitted on, and its pieces."""
