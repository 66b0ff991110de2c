"""A broker that requires SASL over TLS, and has its authorizer on."""

import datetime
import ipaddress
from contextlib import ExitStack

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from evenhand import Client
from evenhand.bandits.errors import Failure
from evenhand.cli.main import app
from evenhand.streams.kafka import embedded_broker
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from evenhand.streams.kafka.topics import ensure_models_topic, ensure_topics
from tests.streams.kafka import rights
from tests.support import free_port
from tests.system import System

PASSWORD = "correct-horse"
DESCRIBE = ("describe", "topic", "*")

pytestmark = pytest.mark.servers


def write_certificate(folder):
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test broker")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = (
        builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "ca.pem").write_bytes(certificate)
    (folder / "broker.pem").write_bytes(secret + certificate)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("secured"), f"127.0.0.1:{free_port()}"
    write_certificate(folder)
    login = "org.apache.kafka.common.security.plain.PlainLoginModule"
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("shop", *rights.documented()))
    protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
    extra = {
        "listeners": f"{{}},SASL_SSL://{address}",
        "advertised.listeners": f"{{}},SASL_SSL://{address}",
        "listener.security.protocol.map": protocols,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{login} required {users};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:shop",  # the first is the broker itself
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
    }
    security = {
        "security_protocol": "SASL_SSL",
        "sasl_username": "shop",
        "sasl_password": PASSWORD,
        "ssl_cafile": str(folder / "ca.pem"),
    }
    verdicts = "logger.acl.name=kafka.authorizer.logger\nlogger.acl.level=DEBUG\n"
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(embedded_broker, "_LOG4J", embedded_broker._LOG4J + verdicts)
        stack.enter_context(EmbeddedBroker(folder, free_port(), durable=False, extra=extra))
        system = stack.enter_context(System(address, folder))
        system.set(**security, policy="random", arms="a")
        system.settings = msgspec.structs.replace(system.settings, **security)
        yield system


def test_a_worker_serves_and_logs_no_secret(secured):
    worker = secured.start("worker").ready()
    secured.send("contexts", {"id": "e1"})
    secured.send("rewards", {"id": "e1", "reward": 1})
    assert secured.drained().policy_measures()["random"].lifetime.reward == 1
    stored = b"".join(record.value or b"" for record in secured.records("state"))
    assert PASSWORD not in worker.said() + worker.get("/metrics") + repr(stored)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"EVENHAND_SASL_PASSWORD": "wrong-horse"}, "check sasl_username, sasl_password"),
        ({"EVENHAND_SSL_CAFILE": ""}, "ssl_cafile"),
        ({"EVENHAND_SECURITY_PROTOCOL": "PLAINTEXT"}, "PLAINTEXT"),
    ],
)
def test_a_mistake_is_one_clear_message(secured, mistake, cause):
    done = secured.run("worker", "--port", 0, "--patience", 1, env=mistake)
    assert done.returncode in (1, 2) and cause in done.stderr, done.stderr
    assert "horse" not in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"sasl_password": "wrong-horse"}, "check sasl_username, sasl_password"),
        ({"ssl_cafile": None}, "certificate verify failed.*ssl_cafile"),
    ],
)
def test_a_client_names_the_cause_without_reading_the_log(secured, mistake, cause):
    names = ("security_protocol", "sasl_username", "sasl_password", "ssl_cafile")
    security = {name: getattr(secured.settings, name) for name in names} | mistake
    with pytest.raises(Failure, match=cause):
        Client(secured.broker, secured.name, patience=1, **security)


@pytest.fixture
def fresh(secured):
    with System(secured.broker, secured.folder) as system:
        system.env = secured.env | {"EVENHAND_NAME": system.name}
        system.settings = msgspec.structs.replace(secured.settings, name=system.name, partitions=2)
        yield system


def grant(system, rights_by_user):
    given = [a for user, own in rights_by_user.items() for a in rights.acls(user, system.name, own)]
    with admin_client(system.settings) as admin:
        assert not admin.create_acls(given)["failed"]


def test_the_documented_rights_are_enough_and_each_is_used(fresh, monkeypatch):
    documented = rights.documented()
    grant(fresh, {user: own | {DESCRIBE} for user, own in documented.items()})
    ensure_models_topic(fresh.settings, ensure_topics(fresh.settings))
    fresh.set(policy="a=random b=popular", arms="")
    worker = rights.use_everything(fresh, monkeypatch)
    used, denied = rights.asked_for(fresh.folder / "broker.log", fresh.name)
    assert "without checking the settings" in worker.said()
    assert {right[0] for own in denied.values() for right in own} == {"describe_configs"}
    del documented["serve"]  # its rights are those of three rows that are checked
    for user, own in documented.items():
        wildcards = {(operation, resource, "*") for operation, resource, _ in used[user]}
        assert own - used[user] - wildcards <= rights.SELDOM.get(user, set()), user


def without(system, user, right):
    """Give a user all of its rights but one."""
    grant(system, {user: (rights.documented()[user] | {DESCRIBE}) - {right}})
    return system.env | {"EVENHAND_SASL_USERNAME": user}


@pytest.mark.parametrize(
    "right",
    [("write", "topic", "state"), ("read", "topic", "contexts"), ("read", "group", "worker")],
)
def test_a_worker_that_lacks_a_right_stops_and_names_it(fresh, right):
    ensure_topics(fresh.settings)
    done = fresh.run("worker", "--port", 0, env=without(fresh, "worker", right), timeout=100)
    (operation, resource, kind), error = right, done.stderr.splitlines()[-1]
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert f"{fresh.name}.{kind}" in error
    assert f"ACL that allows {operation.title()} on the {resource}" in error


@pytest.mark.parametrize(
    ("command", "right"),
    [
        ("status", DESCRIBE),  # or it would say that the name is unknown
        ("reset --yes", DESCRIBE),
        ("reset --yes", ("delete", "topic", "*")),
        ("status", ("describe", "group", "worker")),
        ("status", ("read", "topic", "rejected")),
        ("arms list", ("read", "topic", "catalogue")),
        ("arms add a", ("write", "topic", "catalogue")),
    ],
)
def test_a_command_that_lacks_a_right_names_it(fresh, monkeypatch, command, right):
    ensure_topics(fresh.settings)
    fresh.send("rejected", b"{}")
    fresh.send("catalogue", b"{}")
    user = "replay" if right == DESCRIBE else command.split()[0]  # Delete implies Describe
    for variable, value in without(fresh, user, right).items():
        monkeypatch.setenv(variable, value)
    operation, resource, kind = right
    message = rf"{fresh.name}\.{kind.strip('*')}.*ACL.*{operation.title()}.* on the {resource}"
    with pytest.raises(Failure, match=message):
        app(command.split(), standalone_mode=False)


def test_a_role_that_may_not_create_topics_gives_the_command_that_does(fresh):
    without(fresh, "monitor", None)
    with pytest.raises(Failure, match=r"allows Create.*kafka-topics.sh --create .*LogAppendTime"):
        ensure_topics(msgspec.structs.replace(fresh.settings, sasl_username="monitor"))
