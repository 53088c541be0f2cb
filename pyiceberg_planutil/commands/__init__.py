"""What the `planutil` commands do. `cli.py` declares them, and imports each only when it runs."""
