"""Surrogate models: what the measurements say of the candidates that are not measured."""
