"""Special quasirandom structures."""
