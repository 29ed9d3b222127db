"""Time and memory, beside other tools in the same run."""
