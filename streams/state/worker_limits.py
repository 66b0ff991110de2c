"""The workers' memory limits, which every change to the catalogue must fit."""

from collections.abc import Iterable, Sequence

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.memory_limit import MemoryLimit
from evenhand.bandits.state.model import Model
from evenhand.streams.state.manifest import Manifest


def memory_limits(manifests: Iterable[Manifest], partitions: int) -> list[MemoryLimit]:
    """Return the limit of each worker that wrote one of these manifests."""
    configs = {manifest.config.owner: manifest.config for manifest in manifests}
    return [
        MemoryLimit(empty_models(config.policies.values(), partitions), config.model_memory, owner)
        for owner, config in configs.items()
    ]


def empty_models(policies: Iterable[str], partitions: int) -> Sequence[Model]:
    """Describe models without allocating them, to ask what they would take."""
    return [Model(parse_spec(text), Catalogue(), partitions) for text in policies]
