"""The learning itself, with no Kafka: policies, their models, the join and the measures."""
