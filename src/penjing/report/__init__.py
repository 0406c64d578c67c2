"""Offline HTML reports, made from an output folder."""
