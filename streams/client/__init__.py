"""Request and reply over Kafka, for the gateway and `Client` alike. Start at `service.py`."""
