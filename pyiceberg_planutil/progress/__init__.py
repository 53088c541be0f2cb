"""How far a stream has got: its offsets, and a sink's record of its batches. Streams and sinks share this data."""
