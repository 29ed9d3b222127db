"""Clusters of sites, and the correlations of an ordering."""
