"""The public data sets under MATEXPLORE_DATA."""
