"""What a config holds. A field ending in `_ms` is a duration, written without that suffix."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from lagwise.durations import UNITS_MS

MAX_ARMS = 10_000
MAX_FEATURES = 256
MAX_EXPERIMENTS = 500
MAX_TEXT_BYTES = 256
MAX_EXPERIMENTS_BYTES = 400_000  # all their settings travel in one record
MAX_MODEL_CELLS = 2**23  # arms x (features with categories spelled out) squared

Share = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z")]
Kind = Literal["impressions", "conversions", "payouts"]
KINDS: tuple[Kind, ...] = ("impressions", "conversions", "payouts")


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of the config. A policy's options are one too."""


class Kafka(Section, frozen=True):
    brokers: str = "127.0.0.1:9092"
    shards: Annotated[int, Meta(ge=1, le=256)] = 4
    session_timeout_ms: int = 10_000
    replication: Annotated[int, Meta(ge=1)] | None = None
    checkpoint_bytes: Annotated[int, Meta(ge=1)] = 12 * 2**20
    tls: bool | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    key_password_file: str | None = None
    sasl: Literal["none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "none"
    username: str | None = None
    password_file: str | None = None
    token_file: str | None = None
    token_url: str | None = None
    token_scope: str | None = None
    token_extensions: dict[str, str] = {}

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    @property
    def encrypted(self) -> bool:
        """Credentials travel in the clear only when `tls = false` says so."""
        implied = self.sasl != "none" or bool(self.ca_file or self.certificate_file)
        return implied if self.tls is None else self.tls


class Join(Section, frozen=True):
    grace_ms: int = 24 * UNITS_MS["h"]
    skew_ms: int = UNITS_MS["m"]
    key: Literal["impression", "user"] = "impression"
    outcomes: bool = False


class Buckets(Section, frozen=True):
    learning: Share = 0.0
    deployment: Share = 0.0
    random: Share = 0.0


class Experiment(Section, frozen=True):
    arms: Annotated[tuple[str, ...], Meta(max_length=MAX_ARMS)] = ()
    policy: str = "thompson"
    options: dict[str, Any] = {}
    features: Annotated[tuple[str, ...], Meta(max_length=MAX_FEATURES)] = ()
    categories: dict[str, tuple[str, ...]] = {}
    # Names, for values that come with each request; or each arm's fixed values.
    arm_features: tuple[str, ...] | dict[str, tuple[float, ...]] = ()
    explore: Share = 0.01
    buckets: Buckets | None = None
    reward: Literal["binary", "sum"] = "binary"
    reward_range: tuple[float, float] | None = None
    window_ms: int | Literal["auto"] = UNITS_MS["h"]
    horizon_ms: int = 0  # loading puts four windows in place of 0
    capture: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    min_window_ms: int = 1
    max_window_ms: int | None = None
    guard: bool = True  # hold the policy and the window while conversions fail to come
    max_hold_ms: int = 24 * UNITS_MS["h"]

    @property
    def longest_window_ms(self) -> int:
        return self.max_window_ms or self.horizon_ms


class Source(Section, frozen=True):
    """Where one kind of event comes from, and what it looks like there."""

    topic: str | tuple[str, ...] = ()
    format: Literal["msgpack", "json", "avro", "protobuf"] = "msgpack"
    decoder: str | None = None  # "module:function", in place of a format
    registry: str | None = None
    registry_username: str | None = None
    registry_password_file: str | None = None
    registry_ca_file: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    time_format: str | None = None
    where: dict[str, Any] = {}
    fields: dict[str, str] = {}


class Config(Section, frozen=True):
    name: Name = "lagwise"
    data_dir: str = ".lagwise"
    kafka: Kafka = Kafka()
    join: Join = Join()
    experiments: Annotated[dict[Name, Experiment], Meta(max_length=MAX_EXPERIMENTS)] = {}
    impressions: Source = Source()
    conversions: Source = Source()
    payouts: Source = Source()

    def source(self, kind: Kind) -> Source:
        source: Source = getattr(self, kind)
        return source

    def topics(self, kind: Kind) -> tuple[str, ...]:
        """The topics that events of a kind are read from. Clients write to the first."""
        topic = self.source(kind).topic or f"{self.name}.{kind}"
        return (topic,) if isinstance(topic, str) else topic
