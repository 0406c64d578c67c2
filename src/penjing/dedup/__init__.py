"""Duplicates: the fact check, the candidates, and who is kept."""
