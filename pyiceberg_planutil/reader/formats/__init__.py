"""One reader for each file format. `base` says what each must provide."""
