"""Install the folder, the data source and the dashboards in a running Grafana.

Each step reads what is there and writes only a difference, so a push is safe to repeat, and one
that failed halfway is finished by the next.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.dashboards.grafana.build import DATASOURCE_UID, dashboards
from evenhand.dashboards.grafana.server import GrafanaClient, GrafanaError, web_address

FOLDER = "evenhand"  # both uid and title

_REFRESH = "10s"  # a Grafana left at its defaults refuses anything under 5 s
_SINCE = "now-1h"  # five minutes may be only five scrapes
# Prometheus's default. Untold, Grafana assumes 15 s, and takes rates over too short a time to hold
# two scrapes. Too long an interval only smooths the lines.
_SCRAPE_SECONDS = 60
_CONFLICTS = (409, 412)

_Result = TypeVar("_Result")


def push(
    grafana: GrafanaClient,
    prometheus: str | None,
    datasource: str | None,
    scrape_interval: int | None = None,
) -> Iterator[str]:
    """Bring Grafana up to date, with a line on each thing done.

    The dashboards query the Prometheus at the address `prometheus`, or else the existing data
    source with the uid `datasource`, or else the one that an earlier push made.
    `scrape_interval` is the seconds between that Prometheus's scrapes.
    """
    if prometheus and datasource:
        raise InvalidInput("give either --prometheus or --datasource, not both")
    if scrape_interval and not prometheus:
        raise InvalidInput("--scrape-interval describes the server in --prometheus; give both")
    uid = datasource or DATASOURCE_UID
    if prometheus:
        address = web_address(prometheus, "Prometheus")
        outcome = _settle("data source", partial(_datasource, grafana, address, scrape_interval))
    else:
        outcome = _existing_datasource(grafana, uid)
    yield f"data source {uid}: {outcome}"
    folder, outcome = _settle("folder", partial(_folder, grafana))
    yield f"folder {FOLDER}: {outcome}"
    for model in dashboards(uid, _REFRESH, _SINCE).values():
        outcome = _settle("dashboard", partial(_dashboard, grafana, model, folder))
        yield f"dashboard {model['title']}: {outcome}, at {grafana.url}/d/{model['uid']}"


def _settle(kind: str, step: Callable[[], _Result]) -> _Result:
    """Take a step again after a conflict, since someone may have saved between read and write."""
    for _ in range(2):
        try:
            return step()
        except GrafanaError as refusal:
            if refusal.status not in _CONFLICTS:
                raise
            conflict = refusal
    raise Failure(f"{conflict}; rename or remove the {kind} that is in the way, and push again")


def _datasource(grafana: GrafanaClient, address: str, scrape_interval: int | None) -> str:
    path = f"/datasources/uid/{DATASOURCE_UID}"
    found = grafana.find(path)
    options = dict((found or {}).get("jsonData") or {})
    if scrape_interval or not options.get("timeInterval"):
        options["timeInterval"] = f"{scrape_interval or _SCRAPE_SECONDS}s"
    wanted = {"url": address, "jsonData": options}
    if found is None:
        new = {"uid": DATASOURCE_UID, "name": DATASOURCE_UID, "type": "prometheus"}
        grafana.call("POST", "/datasources", new | {"access": "proxy"} | wanted)
        return "created"
    if found | wanted == found:
        return "unchanged"
    grafana.call("PUT", path, found | wanted)  # keeps what its owner has set since
    return "updated"


def _existing_datasource(grafana: GrafanaClient, uid: str) -> str:
    found = grafana.find(f"/datasources/uid/{quote(uid, safe='')}")
    if found is None:
        raise InvalidInput(
            f"Grafana has no data source with the uid {uid!r}; give --prometheus URL to create "
            "one, or --datasource UID to use one of yours"
        )
    # Managed services have plugin types of their own, such as grafana-amazonprometheus-datasource.
    if "prometheus" not in str(found.get("type")):
        raise InvalidInput(f"data source {uid!r} is of type {found.get('type')!r}, not Prometheus")
    if not (found.get("jsonData") or {}).get("timeInterval"):
        return "unchanged, but set its scrape interval in Grafana, or rates may be empty"
    return "unchanged"


def _folder(grafana: GrafanaClient) -> tuple[str, str]:
    """Return the folder's uid and what became of it. One that an admin made by hand will do."""
    # Asking by uid would be shorter, but to a token that is not an admin's, "absent" can be a 403.
    for folder in grafana.call("GET", "/folders", answer_type=list):
        if FOLDER in (folder["uid"], folder["title"]):
            return folder["uid"], "unchanged"
    try:
        grafana.call("POST", "/folders", {"uid": FOLDER, "title": FOLDER})
    except GrafanaError as refusal:
        # The list holds the top level only, and ours may have been moved into another folder.
        if refusal.status not in _CONFLICTS or grafana.find(f"/folders/{FOLDER}") is None:
            raise
        return FOLDER, "unchanged"
    return FOLDER, "created"


def _dashboard(grafana: GrafanaClient, model: dict[str, Any], folder: str) -> str:
    found = grafana.find(f"/dashboards/uid/{model['uid']}")
    if found is not None:
        stored = found["dashboard"]
        if all(stored.get(key) == value for key, value in model.items()):
            return "unchanged"
        model = model | {"id": stored.get("id"), "version": stored.get("version")}
        folder = found["meta"].get("folderUid", "")  # where its owner has moved it
    # Without `overwrite`, Grafana never replaces someone's own dashboard of the same title.
    request = {"dashboard": model, "folderUid": folder, "overwrite": False}
    grafana.call("POST", "/dashboards/db", request | {"message": "evenhand dashboards push"})
    return "created" if found is None else "updated"
