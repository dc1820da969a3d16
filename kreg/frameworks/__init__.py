"""Reads the frameworks' files, and asks the frameworks for values."""
