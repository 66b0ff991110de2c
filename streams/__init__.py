"""Kafka as evenhand uses it: events and settings, connections, stored state and the client."""
