"""What is replayed: datasets, tables and logs, and the producer that sends them as traffic."""
