"""The pieces of state that policies are built from."""
