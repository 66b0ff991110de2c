"""The events that add, retire and delete arms, as changes to the catalogue."""

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.bandits.inputs.ids import as_ids
from evenhand.streams.events import Feedback


def change_of(event: Feedback, catalogue: Catalogue) -> CatalogueChange:
    """Check an event whose `type` is one of `ARM_EVENTS`, and return what it asks for."""
    if event.type == "add_arms":
        change = offering(event.arms, event.published, event.expires, catalogue.arm_columns)
        catalogue.check_open(change.offer)
        return change
    arms = as_ids(event.arms, "arms")
    if event.type == "delete_arms":
        return CatalogueChange(delete=arms)
    catalogue.check_known(arms)
    return CatalogueChange(retire=arms)
