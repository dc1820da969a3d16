"""Plain data types and small helpers that every layer shares."""
