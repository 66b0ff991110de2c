"""Making the samples in tests/samples/, and reading them without the code that they test."""
