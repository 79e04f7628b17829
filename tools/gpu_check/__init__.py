"""Runs all checks that need a GPU. This package imports only the standard library."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
