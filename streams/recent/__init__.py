"""Recent decisions by id, for retries and for rewards that name no user."""
