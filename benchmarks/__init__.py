"""Benchmarks against other tools. docs/performance.md gives their commands and results."""
