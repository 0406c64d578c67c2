"""A model in use, behind the guard."""
