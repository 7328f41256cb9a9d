"""An intake gathers fetches until the batch is large enough, so all that it holds must count."""

import numpy as np

from lagwise.config.loading import config_from
from lagwise.local import LocalPipeline
from lagwise.runtime.logs import Fetched, Partition
from lagwise.runtime.routing import Router


def test_records_with_no_value_fill_a_batch_too():
    config = config_from({"name": "shop", "experiments": {"home": {"window": "1m"}}})
    router, count = Router(config, LocalPipeline(config).builder.plan), 1000
    partition = Partition("shop.impressions", 0)
    router.add([Fetched(partition, np.arange(count), [None] * count, count, count, 0)], 0)
    size_bytes = router.builder.size_bytes
    records = router.builder.take(0, [str(partition)]).encoded()
    assert size_bytes >= sum(map(len, records)) > count
