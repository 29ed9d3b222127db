"""Thermal states: what they hold fixed, where they start, and their averages."""
