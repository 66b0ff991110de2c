"""The parts of the policy `collaborative`: its two stages, and what they are built from."""
