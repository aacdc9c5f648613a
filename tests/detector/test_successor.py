"""The version in service, judged alone while the labels of a retired one still come (rule 35)."""

from benchmarks.detection.player import Player
from tests.detector.stories import LABELS, Story


def test_batches_do_not_decide_whether_a_fall_healed_while_it_could_be_retries():
    story = Story().spells(4).healthy(2_000, version="v2", label="A").collapse(10, version="v2")
    story.play(10, "h", examples=8, beside=True).as_late_truths()
    story.play(2_000, "h", version="v2").healthy(200, version="v2").collapse(version="v2")
    assert Player(LABELS).play(story.events) == Player(LABELS).play(story.events, chunk=50) != []
