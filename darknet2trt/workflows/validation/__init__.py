"""Validate an engine or a compiled graph against the reference."""
