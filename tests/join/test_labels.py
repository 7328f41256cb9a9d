import json

from lagwise.config.loading import config_from
from lagwise.join import labels
from lagwise.local import LocalPipeline


def test_outcome_records_hold_any_feature_name_and_id(monkeypatch):
    monkeypatch.setattr(labels, "ROWS_AT_ONCE", 2)
    features = ['say "hi"', "back\\slash", "line\nbreak", "âge"]
    experiment = {"arms": ["a", "b"], "policy": "linucb", "features": features, "window": "1s"}
    pipeline = LocalPipeline(config_from({"name": "shop", "experiments": {"home": experiment}}))
    ids = [',"#15":', "two\nlines\r", "plain"]
    columns = {"id": ids, "ts": [0] * 3, "arm": ["a"] * 3, "context": [[1, 2, 3, 4]] * 3}
    pipeline.feed("impressions", columns)
    [labelled] = pipeline.shard.labelled()
    records = labels.outcome_records(labelled)
    assert [key.decode() for key, _ in records] == ids
    assert [json.loads(value) for _, value in records] == labels.outcome_rows(labelled)
