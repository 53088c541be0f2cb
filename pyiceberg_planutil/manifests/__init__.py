"""From manifest lists and manifests to the data files of a scan, with their delete files."""
