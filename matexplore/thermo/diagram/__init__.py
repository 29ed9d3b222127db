"""Phase diagrams: the hull of free energies, its boundaries, and their special points."""
