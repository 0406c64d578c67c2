"""The review page, and the story of one record."""
