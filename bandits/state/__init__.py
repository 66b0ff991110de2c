"""What is learned and where it is held: models, partitions and saved files."""
