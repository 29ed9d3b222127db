"""How few measurements a search needs, beside other tools."""
