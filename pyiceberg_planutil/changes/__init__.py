"""The rows that each commit inserted and deleted: planning them, reading them, and netting them out."""
