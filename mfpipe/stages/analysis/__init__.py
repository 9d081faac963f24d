"""What is asked of a fitted result: its clusters, what sets them apart, and paths between rows."""
