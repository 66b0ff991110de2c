"""Commands that run the roles, or send them a dataset as traffic."""
