"""Connected components and shortest paths, over blocks."""
