import socket

import pytest

from evenhand.dashboards.grafana.annotations import annotated_run
from tests.support import eventually, free_port


def test_start_and_end_are_marked_even_when_the_run_is_interrupted(grafana):
    with pytest.raises(KeyboardInterrupt), annotated_run(grafana.url, "replay of rsasm", ["rsasm"]):
        eventually(lambda: grafana.annotations)
        raise KeyboardInterrupt
    eventually(lambda: len(grafana.annotations) == 2)
    start, end = grafana.annotations
    assert (start["text"], end["text"]) == ("Start: replay of rsasm", "End: replay of rsasm")
    assert start["tags"] == end["tags"] == ["evenhand", "rsasm"]
    assert 1e12 < start["time"] <= end["time"]  # milliseconds


@pytest.mark.parametrize("trouble", ["down", "hung", "refusing", "misspelt"])
def test_trouble_with_grafana_is_logged_and_the_run_goes_on(grafana, monkeypatch, caplog, trouble):
    monkeypatch.setenv("GRAFANA_TOKEN", "expired")
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        urls = {
            "down": f"http://127.0.0.1:{free_port()}",
            "hung": f"http://127.0.0.1:{never_answers.getsockname()[1]}",
            "refusing": grafana.url,
            "misspelt": "127.0.0.1",
        }
        with annotated_run(urls[trouble], "replay", []):
            pass
        eventually(lambda: caplog.text.count("goes on without its annotation") == 2)
