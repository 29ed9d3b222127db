"""Phase diagrams beside exact and published answers."""
