"""Benchmarks against baselines that are measured in the same run. See docs/speed.md."""
