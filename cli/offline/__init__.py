"""Commands that need no Kafka: simulations, studies, evaluation and datasets."""
