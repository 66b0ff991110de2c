"""The parts of the policy `personal`: its shared model, and its record of a user."""
