"""Talking to Kafka: connections, topics, batch I/O, Faust and the embedded broker."""
