import pytest

from tests.dashboards.grafana.grafana_stand_in import ADMIN, GrafanaStandIn


@pytest.fixture
def grafana(monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", ADMIN)
    with GrafanaStandIn() as server:
        yield server
        server.shutdown()
