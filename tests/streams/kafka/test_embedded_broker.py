"""A broker's folder: one broker at a time, and nothing lost when its parent is killed."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.kafka.broker_folder import BrokerFolder
from evenhand.streams.kafka.connections import bounds, consumer, producer, read
from evenhand.streams.kafka.embedded_broker import READY, EmbeddedBroker
from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.settings import Settings
from tests.support import evenhand, free_port

# Only Linux kills a child with its parent. Elsewhere the JVM lives on, as it does here.
ORPHANING = """
from evenhand.cli.main import main
from evenhand.streams.kafka import embedded_broker
embedded_broker._die_with_parent = lambda: None
main()
"""


@pytest.mark.servers
def test_a_folder_refuses_a_second_broker_and_outlives_a_killed_parent(tmp_path):
    port, controller = free_port(), free_port()
    settings = Settings(broker=f"127.0.0.1:{port}", name="kept", partitions=1)
    flags = ["--folder", str(tmp_path), "--port", str(port), "--controller-port", str(controller)]
    command = [sys.executable, "-c", ORPHANING, "broker", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert READY in parent.stdout.readline()
            (jvm,) = psutil.Process(parent.pid).children()
            socket.create_connection(("127.0.0.1", controller)).close()
            second = evenhand("broker", *flags)
            ensure_topics(settings)
            with closing(producer(settings)) as writer:
                writer.send("kept.contexts", b"acknowledged").get(30)
        finally:
            parent.kill()
    assert jvm.is_running()
    with (
        EmbeddedBroker(tmp_path, port, durable=False, controller_port=controller),
        closing(consumer(settings)) as reader,
    ):
        assert [r.value for r in read(reader, bounds(reader, "kept.contexts"))] == [b"acknowledged"]
    assert second.returncode == 2
    assert f"running a broker on the data in {tmp_path}" in second.stderr


@pytest.mark.parametrize("case", ["its number was reused", "the folder was copied"])
def test_a_process_that_is_not_the_folders_orphan_is_left_alone(tmp_path, monkeypatch, case):
    first, copy = BrokerFolder(tmp_path / "first"), tmp_path / "copy"
    first.claim()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        first.record(other.pid)
        if case == "the folder was copied":
            BrokerFolder(shutil.copytree(first.path, copy)).claim()
        else:
            monkeypatch.setattr(psutil.Process, "create_time", lambda _: time.time() + 60)
            first.claim()
        other.communicate(b"\n")
    assert other.returncode == 0


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match=r"cannot keep data in .*file"):
        BrokerFolder(tmp_path / "file").claim()


def test_a_taken_controller_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = evenhand("broker", "--temporary", "--port", 0, "--controller-port", port)
    assert done.returncode == 2 and "try another --controller-port" in done.stderr
