"""Acquisition: what measuring a candidate is worth, alone or in a batch."""
