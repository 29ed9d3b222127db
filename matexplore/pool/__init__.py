"""The candidates, and the ways in which they are added to, filtered and named."""
