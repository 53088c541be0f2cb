"""Splitting, weighing, packing and balancing. Nothing here does I/O."""
