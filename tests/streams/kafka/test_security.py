"""A broker that requires SASL over TLS."""

import datetime
import ipaddress

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from evenhand import Client
from evenhand.bandits.errors import Failure
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from evenhand.streams.kafka.topics import ensure_topics
from tests.support import free_port
from tests.system import System

PASSWORD = "correct-horse"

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
    users = f'{login} required user_shop="{PASSWORD}";'
    protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
    extra = {
        "listeners": f"{{}},SASL_SSL://{address}",
        "advertised.listeners": f"{{}},SASL_SSL://{address}",
        "listener.security.protocol.map": protocols,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": users,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",  # the broker itself
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
    }
    security = {
        "security_protocol": "SASL_SSL",
        "sasl_username": "shop",
        "sasl_password": PASSWORD,
        "ssl_cafile": str(folder / "ca.pem"),
    }
    with (
        EmbeddedBroker(folder, free_port(), durable=False, extra=extra),
        System(address, folder) as system,
    ):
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


def test_a_worker_that_may_not_write_stops_and_names_the_acl(secured):
    with System(secured.broker, secured.folder) as system:
        system.env = secured.env | {"EVENHAND_NAME": system.name}
        system.settings = msgspec.structs.replace(secured.settings, name=system.name)
        ensure_topics(system.settings)
        state = ResourcePattern(ResourceType.TOPIC, system.topics.state)
        rights = {ACLOperation.ALL: "ALLOW", ACLOperation.WRITE: "DENY"}
        with admin_client(system.settings) as admin:
            admin.create_acls(
                [ACL("User:shop", "*", op, ACLPermissionType[v], state) for op, v in rights.items()]
            )
        done = system.run("worker", "--port", 0)
    assert done.returncode == 1, done.stderr
    assert f"cannot write {system.topics.state}" in done.stderr
    assert "ACL that allows Write on the topic" in done.stderr
