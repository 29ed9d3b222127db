"""CIF and magnetic CIF."""
