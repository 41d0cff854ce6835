"""Judging saved requests, offline: how well one caches, and how much of it the next one reuses."""
