"""Checks the newest events of a deployment's topics, and the topics themselves. Writes nothing."""

from collections.abc import Iterator

import numpy as np
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from lagwise.config.loading import require_experiments
from lagwise.config.schema import KINDS, Config, Kind
from lagwise.config.sections import suggest
from lagwise.diagnosis.events import check_events
from lagwise.diagnosis.findings import Finding, Sample
from lagwise.durations import format_duration, wall_ms
from lagwise.errors import LagwiseError, UsageError
from lagwise.kafka.connection import open_admin
from lagwise.kafka.provisioning import check_settings, own_topics, source_topics
from lagwise.kafka.rights import check_reading
from lagwise.kafka.sampling import Stretch, open_sampler
from lagwise.local import LocalPipeline
from lagwise.runtime.routing import Router
from lagwise.wire.batch import OFFSET_BITS, OFFSET_MASK

SAMPLE_RECORDS = {"impressions": 100_000, "conversions": 5000, "payouts": 5000}


async def check_topics(config: Config) -> list[Finding]:
    require_experiments(config)
    findings: list[Finding] = []
    stretches: dict[str, list[Stretch]] = {}
    try:
        async with open_sampler(config.kafka) as sampler:
            findings.append(Finding("ok", "kafka", f"connected to {config.kafka.brokers}"))
            findings += _check_presence(config, set(sampler.topics))
            for topic in filter(sampler.topics.__contains__, source_topics(config)):
                count = max(SAMPLE_RECORDS[kind] for kind in KINDS if topic in config.topics(kind))
                try:
                    stretches[topic] = await sampler.read([topic], count, newest=True)
                except LagwiseError as error:
                    findings.append(Finding("trouble", "rights", str(error)))
        findings += await _check_settings(config, set(sampler.topics))
        findings += _check_records(config, stretches)
    except UsageError:
        raise
    except LagwiseError as error:
        findings.append(Finding("trouble", "kafka", str(error)))
    return findings


def _check_presence(config: Config, topics: set[str]) -> Iterator[Finding]:
    for kind in KINDS:
        for topic in config.topics(kind):
            if topic in topics:
                continue
            said = f"topic {topic} is missing, or this user may not describe it"
            if kind == "payouts" and not config.payouts.topic:
                yield Finding("note", "topics", f"{said}: a worker will create it")
            elif config.source(kind).topic and (others := topics - own_topics(config).keys()):
                yield Finding("trouble", "topics", f"{said}: {suggest(topic, others)}")
            else:
                advice = f"name yours in [{kind}], or let `lagwise run` create it"
                yield Finding("trouble", "topics", f"{said}: {advice}")


async def _check_settings(config: Config, topics: set[str]) -> list[Finding]:
    findings: list[Finding] = []
    own = {topic: wanted for topic, wanted in own_topics(config).items() if topic in topics}
    sources = [topic for topic in source_topics(config) if topic in topics]
    async with open_admin(config.kafka) as admin:
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in sources]
        for response in await admin.describe_configs(resources):
            for code, _, _, topic, entries in response.resources:
                if code:
                    said = f"cannot see the retention of {topic}: that needs DescribeConfigs"
                    findings.append(Finding("note", "retention", said))
                else:
                    settings = {name: value for name, value, *_ in entries}
                    findings += _check_retention(config, topic, settings, started=bool(own))
        try:
            await check_reading(admin, config.name, [topic for topic in own if own[topic].required])
            await check_settings(admin, own)
        except LagwiseError as error:
            findings.append(Finding("trouble", "rights", str(error)))
    return findings


def _check_retention(
    config: Config, topic: str, settings: dict[str, str], started: bool
) -> Iterator[Finding]:
    if "compact" in settings.get("cleanup.policy", ""):
        said = f"{topic} is compacted, so events that share a key can vanish before they are read"
        yield Finding("trouble", "retention", f"{said}: set cleanup.policy=delete")
    retention_ms = int(settings.get("retention.ms", -1))
    horizon_ms = max(experiment.horizon_ms for experiment in config.experiments.values())
    said = f"{topic} has a retention of {format_duration(retention_ms)}"
    advice = f"raise retention.ms to {horizon_ms + config.join.grace_ms} or more"
    if 0 <= retention_ms < config.join.grace_ms:
        risk = "shorter than the grace: an outage of the workers that long would lose events"
        yield Finding("trouble", "retention", f"{said}, {risk}; {advice}")
    elif 0 <= retention_ms < horizon_ms:
        risk = "shorter than the horizon: a new deployment will lack impressions for its feedback"
        yield Finding("note" if started else "trouble", "retention", f"{said}, {risk}; {advice}")


def _check_records(config: Config, by_topic: dict[str, list[Stretch]]) -> Iterator[Finding]:
    stretches = [stretch for each in by_topic.values() for stretch in each]
    shown = [s for topic in config.topics("impressions") for s in by_topic.get(topic, ())]
    sample = Sample(whole=all(stretch.whole and not stretch.trimmed for stretch in shown))
    router = Router(config, LocalPipeline(config).builder.plan)
    leads: dict[Kind, list[int]] = {kind: [] for kind in KINDS}
    for kind, origins, times in router.add([each.fetched for each in stretches], wall_ms()):
        for code in np.unique(origins >> OFFSET_BITS).tolist():
            stretch, own = stretches[code], origins >> OFFSET_BITS == code
            places = stretch.fetched.offsets.searchsorted(origins[own] & OFFSET_MASK)
            leads[kind] += (times[own] - stretch.written_ms[places]).tolist()
    sample.add(router.builder.take(0, [str(each.fetched.partition) for each in stretches]))
    for kind in KINDS:
        topics = [topic for topic in config.topics(kind) if topic in by_topic]
        records = sum(len(each.fetched.values) for topic in topics for each in by_topic[topic])
        if records and not sample.counts[kind]:
            said = f"none of the last {records:,} records of {', '.join(topics)} are {kind}"
            yield Finding("trouble", "format", f"{said}: check `where` in [{kind}]")
        elif topics and not records and kind != "payouts":
            yield Finding("note", "topics", f"there are no {kind} in {', '.join(topics)} yet")
        if leads[kind] and (lead_ms := float(np.median(leads[kind]))) > config.join.skew_ms:
            said = f"clock skew: {kind} are stamped {format_duration(lead_ms)} after Kafka got them"
            yield Finding("trouble", "clocks", f"{said}: check the sender's clock and time zone")
    yield from check_events(sample, config, "offset")
