"""Compares the speed of this library with its peers. scripts/benchmark runs it."""
