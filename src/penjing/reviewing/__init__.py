"""Reviewers' decisions, their queues and page, and the story of one record."""
