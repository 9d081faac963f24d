"""How good an embedding is, and how many dimensions the data has."""
