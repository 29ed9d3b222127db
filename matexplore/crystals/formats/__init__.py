"""One parser for each format of structure file."""
