"""A full collection stops every thread, scrapes included, for as long as it has objects to visit."""

import gc
from random import Random

from tests.core.events import SECOND, START, Event, feed, new_engine

LABELS = [f"c{number}" for number in range(20)]
REGIONS = 20


def tracked_objects():
    gc.collect()
    return len(gc.get_objects())


def test_the_collector_has_under_two_objects_to_visit_for_each_class_of_a_segment():
    random, engine = Random(0), new_engine(LABELS, segments=["region"], min_recall=0.1)
    events = [
        Event(
            truth := random.choice(LABELS),
            truth if random.random() < 0.8 else random.choice(LABELS),
            START + 2 * number,
            f"v{random.randrange(2)}",
            f"r{random.randrange(REGIONS)}",
        )
        for number in range(10_000)
    ]
    feed(new_engine(LABELS, segments=["region"]), events[:100], START + 60 * SECOND)  # For lazy imports.
    before = tracked_objects()
    feed(engine, events, START + 60 * SECOND)
    assert tracked_objects() - before < 2 * len(LABELS) * REGIONS
