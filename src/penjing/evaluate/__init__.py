"""Benchmarks, judged matches, ratings and scaling laws."""
