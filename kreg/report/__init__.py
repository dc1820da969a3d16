"""The HTML report, and results in formats for other tools."""
