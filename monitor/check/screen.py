"""A review, for the terminal. All that comes from messages is shown as text, never as markup."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import yaml
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from monitor.check.mapping import SampledField, TopicReview
from monitor.check.review import Review
from monitor.core.text import counted, listed, printable, quoted, shortened

_MAX_FIELDS = 30
_MAX_VALUES = 4
_VALUE_LENGTH = 24
_ALWAYS_SHOWN = {"truth", "prediction", "model", "version", "id"}


def screen(review: Review) -> Iterator[RenderableType]:
    for topic in review.topics:
        yield from _topic(topic, with_unmapped=not review.passed)
    if review.models:
        yield from _models(review)
    for is_fault, text in review.problems:
        yield Text.assemble(("fault: ", "bold red") if is_fault else ("warning: ", "yellow"), printable(text))
    if review.suggestion:
        yield Text("\nNames and values suggest adding this to the config:\n")
        text = yaml.safe_dump(review.suggestion, allow_unicode=True, sort_keys=False)
        yield Text("\n".join(map(printable, text.split("\n"))), style="cyan")
    if not review.passed:
        yield Text("Failed.", "bold red")
    elif review.problems:
        yield Text(f"Passed, with {counted(len(review.problems), 'warning')}.", "bold yellow")
    else:
        yield Text("Passed.", "bold green")


def _topic(topic: TopicReview, *, with_unmapped: bool) -> Iterator[RenderableType]:
    sample = topic.sample
    results = {"accepted": sample.accepted, "rejected": len(sample.rejects), "filtered": sample.filtered}
    counts = "".join(f", {messages:,} {result}" for result, messages in results.items() if messages)
    yield Text(printable(f"{sample.topic}: {counted(sample.size, 'message')} sampled{counts}"), "bold")
    if not sample.size:
        yield ""
        return
    shown = {role: field for role, field in topic.mapped.items() if field.values or role in _ALWAYS_SHOWN}
    yield _table(
        ("maps to", "field", "found in", "values"),
        [(role.split()[0], *_field_cells(field, sample.size)) for role, field in shown.items()],
    )
    if with_unmapped and topic.unmapped:
        rows = [_field_cells(field, sample.size) for field in topic.unmapped]
        more = [(f"and {len(rows) - _MAX_FIELDS} more", "", "")] if rows[_MAX_FIELDS:] else []
        yield _table(("other field", "found in", "values"), rows[:_MAX_FIELDS] + more)
    if sample.rejects:
        first = {reject.reason: reject for reject in reversed(sample.rejects)}
        examples = []
        for reason, messages in Counter(reject.reason for reject in sample.rejects).most_common():
            reject = first[reason]
            examples.append((reason, f"{messages:,}", f"{reject.place}: {reject.detail}"))
        yield _table(("rejected as", "messages", "the first"), examples)


def _models(review: Review) -> Iterator[RenderableType]:
    series = sum(model.series for model in review.models)
    yield Text(
        f"About {series:,} series at these versions and segments, of a budget of {review.max_series:,}",
        "bold",
    )
    rows = [
        (
            m.name,
            f"{len(m.settings.labels):,}",
            f"{m.messages:,}",
            f"{m.series:,}",
            listed(m.versions, quoted),
        )
        for m in review.models
    ]
    yield _table(("model", "labels", "messages", "series", "versions"), rows)


def _field_cells(field: SampledField, messages: int) -> tuple[str, str, str]:
    spellings = Counter(msgspec.json.encode(value).decode() for value in field.values)
    commonest = spellings.most_common(_MAX_VALUES if field.spellings else 1)
    values = ", ".join(shortened(text, _VALUE_LENGTH) for text, _ in commonest)
    more = f" and {len(spellings) - len(commonest):,} more" if len(spellings) > len(commonest) else ""
    share = len(field.values) / messages
    found = f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"  # 0% and 100% are exact.
    return field.path, found, values + more


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> RenderableType:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in headings:
        is_number = heading in ("found in", "messages", "labels", "series")
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return Padding(table, (0, 0, 1, 2), expand=False)
