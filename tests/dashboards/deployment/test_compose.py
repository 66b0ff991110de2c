"""Everything that the compose file and the Dockerfile name exists, and the names agree."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import typer
import yaml

from evenhand.cli.main import app
from evenhand.streams.settings import load_settings
from tests.dashboards.deployment.compose import ROOT, on_host, services


@pytest.fixture(scope="module")
def stack():
    return services(
        COMPOSE_PROFILES="gateway,serve", GRAFANA_TOKEN="token", THRESHOLD="4", SLOTS="5"
    )


@pytest.fixture(scope="module")
def roles(stack):
    return {name: service for name, service in stack.items() if "build" in service}


def parsed(service):
    """Return the arguments as the real command line understands them."""
    name, *arguments = service["command"]
    return typer.main.get_command(app).commands[name].make_context(name, arguments).params


def ports(service):
    published = {port["target"] for port in service.get("ports", [])}
    return published | {int(port) for port in service.get("expose", [])}


def test_images_are_pinned_mounts_exist_and_ports_stay_on_loopback(stack):
    published = [port for service in stack.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    assert stack["serve"]["ports"] == stack["gateway"]["ports"]  # only one of them runs
    assert len({port["published"] for port in published}) == len(published) - 1
    for service in stack.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or (
                Path(mount["source"]).exists() and mount["read_only"]
            )


def test_each_role_has_real_arguments_and_settings_and_is_checked_on_its_port(
    roles, stack, monkeypatch
):
    for service in roles.values():
        with monkeypatch.context() as patch:
            for variable, value in service["environment"].items():
                patch.setenv(variable, value)
            broker = load_settings().broker
        assert f"//{broker}," in stack["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        port = parsed(service).get("port")
        assert ports(service) == ({port} if port else set())
        assert not port or f"127.0.0.1:{port}/" in service["healthcheck"]["test"][-1]


def test_the_port_published_for_kafka_is_the_one_it_advertises(stack):
    [port], settings = stack["kafka"]["ports"], stack["kafka"]["environment"]
    assert f"HOST://:{port['target']}" in settings["KAFKA_LISTENERS"]
    assert f"HOST://127.0.0.1:{port['published']}" in settings["KAFKA_ADVERTISED_LISTENERS"]


def test_prometheus_looks_for_every_role_that_has_metrics(stack, roles):
    prometheus = stack["prometheus"]
    path = on_host(prometheus, prometheus["command"][0].removeprefix("--config.file="))
    jobs = [job["dns_sd_configs"][0] for job in yaml.safe_load(path.read_text())["scrape_configs"]]
    scraped = {(job["names"][0], job["port"]) for job in jobs if job["type"] == "A"}
    serving = {
        (((service["networks"]["default"] or {}).get("aliases") or [name])[0], *ports(service))
        for name, service in roles.items()
        if ports(service)
    }
    assert scraped == serving
    assert "ports" not in stack["worker"] and "container_name" not in stack["worker"]  # it scales


def test_grafana_finds_its_data_source_its_dashboards_and_its_home(stack):
    grafana = stack["grafana"]

    def read(path):
        return yaml.safe_load(on_host(grafana, path).read_text())

    [source] = read("/etc/grafana/provisioning/datasources/evenhand.yml")["datasources"]
    address = urlsplit(source["url"])
    assert ports(stack[address.hostname]) == {address.port}
    interval = read("/etc/evenhand/prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval

    [provider] = read("/etc/grafana/provisioning/dashboards/evenhand.yml")["providers"]
    files = set(on_host(grafana, provider["options"]["path"]).glob("*.json"))
    home = on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert files == {home, home.with_name("pipeline.json")}
    for file in files:
        model = json.loads(file.read_text())
        users = [*(p for p in model["panels"] if p["type"] != "row"), *model["templating"]["list"]]
        assert {user["datasource"]["uid"] for user in users} == {source["uid"]}
        assert model["refresh"] == "2s"
    assert grafana["environment"]["GF_DASHBOARDS_MIN_REFRESH_INTERVAL"] == "1s"
    annotated = urlsplit(parsed(stack["replay"])["grafana"])
    assert ports(stack[annotated.hostname]) == {annotated.port}


def test_visitors_only_view_and_the_admins_password_is_random_unless_given(stack):
    assert stack["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    script = stack["grafana"]["entrypoint"][-1].replace("$$", "$")
    script = script.replace("exec /run.sh", "exec printenv GF_SECURITY_ADMIN_PASSWORD")
    first, second, given = (
        subprocess.check_output(["sh", "-c", f"GRAFANA_PASSWORD={password}; {script}"], text=True)
        for password in ("", "", "mine")
    )
    assert first != second and len(first) > 30
    assert given == "mine\n"


@pytest.mark.parametrize("target", ["gateway", "serve"])
def test_a_replay_and_real_traffic_never_share_a_name(target):
    def names(running):
        ours = [service for service in running.values() if "build" in service]
        return {service["environment"]["EVENHAND_NAME"] for service in ours}

    replayed, real = services(EVENHAND_NAME="shop"), services(target, EVENHAND_NAME="shop")
    assert (names(replayed), names(real)) == ({"control-truncated"}, {"shop"})
    assert names(services(target)) == {""}  # left to evenhand.toml
    assert target not in replayed
    assert {"kafka", "prometheus", "grafana"} < real.keys()
    assert not {"replay", "oracle"} & real.keys()


def test_rules_and_rewards_reach_the_roles_of_real_traffic_and_no_replay():
    given = {
        "EVENHAND_MAX_ARMS": "20000",
        "EVENHAND_MAX_SHOWS": "1",
        "EVENHAND_SKIP_REWARDED": "true",
        "EVENHAND_AGGREGATE": "sum",
        "EVENHAND_REWARD_EVENTS": "click=0.2 buy=0.8",
    }
    real = services("gateway", "serve", **given)
    for role in ("gateway", "gateway-worker", "gateway-monitor", "serve"):
        assert given.items() <= real[role]["environment"].items()
    assert not given.items() & services(**given)["worker"]["environment"].items()


def test_serve_is_the_only_role_of_its_profile():
    assert services("serve").keys() == {"serve", "kafka", "prometheus", "grafana"}


def test_a_role_that_keeps_failing_is_left_stopped_unless_asked(roles):
    assert {service["restart"] for service in roles.values()} == {"on-failure:5"}
    assert services("serve", RESTART="unless-stopped")["serve"]["restart"] == "unless-stopped"


def test_skip_lost_reaches_every_worker_but_only_when_given(stack):
    given = services(COMPOSE_PROFILES="gateway,serve", WORKER_FLAGS="--skip-lost")
    for role in ("worker", "gateway-worker", "serve"):
        assert parsed(given[role])["skip_lost"] and not parsed(stack[role])["skip_lost"]


def test_a_folder_of_ones_own_is_every_roles_working_folder(tmp_path):
    (tmp_path / "clicks.csv").touch()
    own = services(DATA_DIR=str(tmp_path), DATASET="clicks.csv", DATASET_FLAGS="--label bought")
    working_folder = re.findall(r"WORKDIR (\S+)", (ROOT / "Dockerfile").read_text())[-1]
    for role in ("oracle", "replay"):
        arguments = parsed(own[role])
        assert on_host(own[role], Path(working_folder, arguments["source"])).is_file()
        assert arguments["label"] == "bought"


def test_the_replay_takes_flags_of_its_own_and_leaves_a_dataset_its_slots():
    own = services(DATASET="movielens", DATASET_FLAGS="--items all", REPLAY_FLAGS="--max-shows 1")
    assert parsed(own["replay"])["max_shows"] == 1 and parsed(own["oracle"])["items"] == "all"
    assert not any("--slots" in word for word in own["replay"]["command"])


def test_the_dockerfile_copies_every_room_and_nothing_that_is_missing_or_ignored():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE)
    sources = {source for copy in copies for source in copy.split()}
    assert {init.parent.name for init in ROOT.glob("*/__init__.py")} - {
        "tests",
        "benchmarks",
    } < sources
    assert [source for source in sources if not list(ROOT.glob(source))] == []
    assert sources == set(
        re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    )
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE)
