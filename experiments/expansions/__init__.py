"""Cluster expansions of real alloys, and of Arnold's simulated data."""
