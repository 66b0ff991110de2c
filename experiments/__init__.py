"""Measuring policies with no Kafka: simulation, evaluation on logs, studies and reports."""
