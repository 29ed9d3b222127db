"""The textbook example."""
