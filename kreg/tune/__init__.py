"""Searches configurations, and remembers and reuses the winners."""
