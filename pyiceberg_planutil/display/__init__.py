"""Pages and words for people, in a terminal or a notebook."""
