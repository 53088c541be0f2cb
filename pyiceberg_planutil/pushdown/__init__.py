"""What the engines share: a source of rows, and the translation of conditions into filters."""
