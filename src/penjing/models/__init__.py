"""Architectures and tokenizers, and the three uses of a model: embed, score, generate."""
