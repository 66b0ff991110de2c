"""Commands that inspect or change a running system."""
