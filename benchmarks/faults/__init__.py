"""The fault run: traffic through crashes of every kind, and a check of what was stored."""
