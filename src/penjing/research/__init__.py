"""Choosing data, and the studies: entropy, price labels, distilling, scaling laws."""
