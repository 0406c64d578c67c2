"""Filters: rules, junk, perplexity, site phrases, and overlap with test items."""
