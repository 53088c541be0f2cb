"""From files to tasks: split, weigh, pack and merge. Nothing here does I/O."""
