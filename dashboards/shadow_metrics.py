"""The monitor's metrics of the policies that run in shadow."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate

_ESTIMATES = {
    "reward": "What a shadow would have earned in the top slot",
    "gain": "That, less what the serving policies earned",
}
_PARTS = {"value": "", "low": ", at least", "high": ", at most"}


class ShadowCollector(Collector):
    """An estimate that cannot be trusted is left out."""

    def __init__(self, name: str, shadows: Callable[[], Mapping[str, ShadowEstimate]]) -> None:
        self._name, self._shadows = name, shadows

    def collect(self) -> Iterator[Metric]:
        shadows = self._shadows()
        rounds = {label: each.rounds for label, each in shadows.items()}
        served = {label: each.served for label, each in shadows.items() if each.rounds}
        yield self._gauge("rounds", "Rounds on which a shadow is judged", rounds)
        yield self._gauge("served_reward", "What the top slot earned in those rounds", served)
        sound = {label: each for label, each in shadows.items() if not each.doubt}
        for field, text in _ESTIMATES.items():
            for part, ending in _PARTS.items():
                values = {label: getattr(getattr(e, field), part) for label, e in sound.items()}
                yield self._gauge(f"{field}_{part}".removesuffix("_value"), text + ending, values)

    def _gauge(self, metric: str, text: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(f"evenhand_shadow_{metric}", text, labels=["name", "policy"])
        for label, value in values.items():
            family.add_metric([self._name, label], value)
        return family
