"""The state that is kept in Kafka: snapshots, manifests, shares and the catalogue."""
