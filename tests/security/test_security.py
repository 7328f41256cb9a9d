import asyncio
import base64
import json
import logging
import socket
import time

import aiokafka.conn
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.admin import NewTopic
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from lagwise.broker import free_ports
from lagwise.config.loading import config_from, load_config
from lagwise.errors import LagwiseError, UsageError
from lagwise.kafka import handshake
from lagwise.kafka.connection import open_admin, open_consumer, open_producer
from lagwise.worker.credentials import faust_credentials
from lagwise.worker.frames import LeanConnection

ALICE = {"username": "alice", "password_file": "password"}
CERTIFICATE = {"certificate_file": "client.pem", "key_file": "client.key"}
LOCKED = CERTIFICATE | {"key_file": "locked.key"}
WAYS_IN = {
    "tls": ("TLS", {}),
    "mutual tls": ("MUTUAL", CERTIFICATE),
    "encrypted key": ("MUTUAL", LOCKED | {"key_password_file": "password"}),
    "plain": ("LOGIN", ALICE | {"sasl": "PLAIN"}),
    "scram 256": ("LOGIN", ALICE | {"sasl": "SCRAM-SHA-256"}),
    "scram 512": ("LOGIN", ALICE | {"sasl": "SCRAM-SHA-512"}),
    "scram without tls": ("CLEAR", ALICE | {"sasl": "SCRAM-SHA-256", "tls": False}),
    "oauth": ("LOGIN", {"sasl": "OAUTHBEARER"}),
}


def token(lifetime_s=600):
    """An unsigned JSON Web Token, which Kafka's development validator accepts."""
    parts = [{"alg": "none"}, {"sub": "alice", "exp": time.time() + lifetime_s}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts]
    return ".".join(encoded).replace("=", "") + "."


def kafka_from(table):
    return config_from({"kafka": table}).kafka


async def connect(table):
    async with open_admin(kafka_from(table)) as admin:
        return await admin.list_topics()


async def round_trip(kafka, topic, value=b"hello"):
    async with open_admin(kafka) as admin:
        await admin.create_topics([NewTopic(topic, 1, 1)])
    async with open_producer(kafka) as producer:
        await producer.send_and_wait(topic, value)
    async with open_consumer(kafka, fetch_max_wait_ms=20) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        return (await consumer.getone()).value


@pytest.mark.parametrize("way", WAYS_IN)
def test_records_travel_and_no_log_shows_a_secret(secured, way, name, monkeypatch, caplog):
    listener, keys = WAYS_IN[way]
    monkeypatch.setenv("LAGWISE_KAFKA__TOKEN", bearer := token())
    caplog.set_level(logging.DEBUG)
    assert asyncio.run(round_trip(kafka_from(secured.table(listener, **keys)), name)) == b"hello"
    assert "ProduceRequest" in caplog.text
    assert secured.password not in caplog.text
    assert bearer not in caplog.text


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_worker_s_connections_carry_large_records(secured, way, name, monkeypatch):
    listener, keys = WAYS_IN[way]
    monkeypatch.setenv("LAGWISE_KAFKA__TOKEN", token())
    monkeypatch.setattr(aiokafka.conn, "AIOKafkaConnection", LeanConnection)
    kafka, value = kafka_from(secured.table(listener, **keys)), bytes(range(251)) * 3600
    assert asyncio.run(round_trip(kafka, name, value)) == value


@pytest.mark.parametrize("way", WAYS_IN)
def test_faust_gets_in_the_same_way(secured, way, monkeypatch):
    listener, keys = WAYS_IN[way]
    monkeypatch.setenv("LAGWISE_KAFKA__TOKEN", token())
    kafka = kafka_from(secured.table(listener, **keys))
    settings = credentials_to_aiokafka_auth(faust_credentials(kafka))

    async def brokers():
        client = AIOKafkaClient(bootstrap_servers=kafka.brokers, **settings)
        await client.bootstrap()
        await client.close()
        return [broker.port for broker in client.cluster.brokers()]

    assert asyncio.run(brokers()) == [secured.ports[listener]]


@pytest.mark.parametrize(
    ("listener", "keys", "message"),
    [
        ("LOGIN", ALICE | {"sasl": "PLAIN", "password_file": "wrong"}, "refused the login"),
        ("LOGIN", ALICE | {"sasl": "SCRAM-SHA-512", "password_file": "wrong"}, "refused the login"),
        ("LOGIN", {"sasl": "OAUTHBEARER", "token_file": "wrong"}, "refused the token"),
        ("LOGIN", {"sasl": "OAUTHBEARER"}, "refused the token"),
        ("LOGIN", {}, "may want a login"),
        ("CLEAR", {}, "may want a login"),
        ("CLEAR", ALICE | {"sasl": "PLAIN", "tls": False}, "does not offer PLAIN"),
        ("CLEAR", ALICE | {"sasl": "SCRAM-SHA-256"}, "kafka.tls = false"),
        ("TLS", ALICE | {"sasl": "PLAIN"}, "takes no SASL login"),
        ("TLS", {"ca_file": None}, "expects TLS"),
        ("TLS", {"ca_file": None, "tls": True}, "untrusted certificate"),
        ("TLS", {"ca_file": "stranger-ca.pem"}, "untrusted certificate"),
        ("TLS", {"ca_file": "password"}, "no PEM certificate"),
        ("TLS", {"ca_file": "missing"}, "No such file"),
        ("PLAINTEXT", {"tls": True}, "kafka.tls = false"),
        ("MUTUAL", {}, "client certificate"),
        ("MUTUAL", {"certificate_file": "stranger.pem"}, "client certificate"),
        ("MUTUAL", LOCKED, "LAGWISE_KAFKA__KEY_PASSWORD"),
        ("LOGIN", {"sasl": "PLAIN", "username": "alice"}, "LAGWISE_KAFKA__PASSWORD"),
        ("LOGIN", ALICE | {"sasl": "PLAIN", "password_file": "wrong-horse"}, "No such file"),
    ],
)
def test_each_refusal_has_its_message(secured, listener, keys, message, monkeypatch, caplog):
    if "token_file" not in keys:
        monkeypatch.setenv("LAGWISE_KAFKA__TOKEN", token(lifetime_s=-600))
    with pytest.raises(LagwiseError, match=message) as raised:
        asyncio.run(connect(secured.table(listener, **keys)))
    assert "horse" not in str(raised.value)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_a_certificate_for_another_host_is_refused(secured):
    table = secured.table("TLS", brokers=f"localhost:{secured.ports['TLS']}")
    with pytest.raises(LagwiseError, match="certificate for another host"):
        asyncio.run(connect(table))


def test_closed_and_silent_ports_are_unreachable(monkeypatch):
    with pytest.raises(LagwiseError, match=r"cannot reach Kafka.*lagwise broker"):
        asyncio.run(connect({"brokers": f"127.0.0.1:{free_ports(1)[0]}"}))
    monkeypatch.setattr(handshake, "TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        table = {"brokers": f"127.0.0.1:{silent.getsockname()[1]}"}
        with pytest.raises(LagwiseError, match="no answer"):
            asyncio.run(connect(table))


def test_a_dead_broker_in_the_list_hides_neither_success_nor_refusal(secured):
    both = f"127.0.0.1:{free_ports(1)[0]}, 127.0.0.1:{secured.ports['TLS']}"
    assert isinstance(asyncio.run(connect(secured.table("TLS", brokers=both))), list)
    with pytest.raises(LagwiseError, match="expects TLS"):
        asyncio.run(connect({"brokers": both}))


def test_an_advertised_address_that_leads_nowhere_is_named(secured):
    table = {"brokers": f"127.0.0.1:{secured.ports['ASTRAY']}"}
    with pytest.raises(LagwiseError, match=r"advertised\.listeners"):
        asyncio.run(connect(table))


def test_tokens_come_from_an_oauth_server(secured, name):
    login = base64.b64encode(f"alice:{secured.password}".encode()).decode()

    async def grant(request):
        assert dict(await request.post()) == {"grant_type": "client_credentials", "scope": "kafka"}
        if request.headers["Authorization"] != f"Basic {login}":
            raise web.HTTPUnauthorized
        return web.json_response({"access_token": token(), "token_type": "Bearer"})

    async def scenario():
        application = web.Application()
        application.router.add_post("/token", grant)
        async with TestServer(application) as server:
            url = str(server.make_url("/token"))
            keys = ALICE | {"sasl": "OAUTHBEARER", "token_url": url, "token_scope": "kafka"}
            assert await round_trip(kafka_from(secured.table("LOGIN", **keys)), name) == b"hello"
            with pytest.raises(LagwiseError, match="HTTP 401"):
                await connect(secured.table("LOGIN", **keys | {"password_file": "wrong"}))

    asyncio.run(scenario())


def test_a_password_from_the_environment_works_and_stays_out_of_the_config(
    secured, name, tmp_path, monkeypatch
):
    path = tmp_path / "lagwise.toml"
    path.write_text('[kafka]\nsasl = "SCRAM-SHA-512"\nusername = "alice"\n')
    for key, value in (secured.table("LOGIN") | {"password": secured.password}).items():
        monkeypatch.setenv(f"LAGWISE_KAFKA__{key.upper()}", value)
    config = load_config(path)
    assert secured.password not in repr(config) + repr(faust_credentials(config.kafka))
    assert asyncio.run(round_trip(config.kafka, name)) == b"hello"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('password = "horse"', "LAGWISE_KAFKA__PASSWORD"),
        ('key_password = "horse"', "kafka.key_password_file"),
        ('token = "horse"', "is a secret"),
        ('brokers = "alice:horse@kafka:9092"', "hosts and ports"),
        ('brokers = "kafka:99999"', "hosts and ports"),
        ('brokers = ""', "hosts and ports"),
        ('username = "alice"', "needs kafka.sasl"),
        ('sasl = "PLAIN"', "needs kafka.username"),
        ('sasl = "scram"', "SCRAM-SHA-256"),
        ('key_file = "key.pem"', "certificate_file"),
        ('tls = false\nca_file = "ca.pem"', "unused"),
        ('token_file = "token"', "OAUTHBEARER"),
        ('sasl = "OAUTHBEARER"\ntoken_url = "http://login.example/token"', "https://"),
        ('sasl = "OAUTHBEARER"\ntoken_url = "https://alice:horse@login.example"', "no password"),
    ],
)
def test_a_bad_config_is_refused_without_its_secret(line, message, tmp_path, monkeypatch):
    monkeypatch.setenv("LAGWISE_KAFKA__PASSWORD", "another horse")
    (tmp_path / "lagwise.toml").write_text(f"[kafka]\n{line}\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message) as raised:
        load_config("lagwise.toml")
    assert "horse" not in str(raised.value)
