"""How a text table is laid out: its delimiter, quotes, header and numbers."""
