from evenhand.streams.kafka.connections import admin_client
from tests.support import eventually


def delete_topics(system, *kinds):
    """Return once they are gone."""
    topics = [getattr(system.topics, kind) for kind in kinds]
    with admin_client(system.settings) as admin:
        admin.delete_topics(topics)
        eventually(lambda: not {*admin.list_topics()} & {*topics})
