"""The rules of `pairing` for the ids that have at most one truth, and all their times within one horizon.

For those the rules come to this: each model and version's first prediction makes a pair with the truth, as
soon as both have come. That needs no loop over messages. The rules themselves do need one: whether a truth
counts depends on which of the id's earlier truths did. A property test holds this file to them.
"""

from dataclasses import replace

import numpy as np

from monitor.core.batch import Kind
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.grouping import Groups
from monitor.runtime.join.entries import Entries, predictor_of
from monitor.runtime.join.pairing import DUPLICATE, MAX_ENTRIES_PER_ID, PENDING, SCORED, UNLABELLED, Changes

_ID_BITS = 40  # So many bits of a key and a row's number fit one integer, which sorts fastest.
_NO_ROW = -1


def pair_single_truths(entries: Entries, stored: int, horizon_ms: int) -> tuple[Changes, Ints]:
    """The first `stored` entries are from the log, and the rest are messages.

    Also gives the rows that it leaves to `pair_in_order`.
    """
    by_id = Groups(entries.key.view(np.int64)[::2] >> 64 - _ID_BITS)
    ids, rows = by_id.of_rows(), np.arange(len(entries))
    is_taken = _is_simple(entries, stored, horizon_ms, by_id, ids)[ids]
    has_prediction, has_truth = entries.has_prediction & is_taken, entries.has_truth & is_taken
    is_first = has_prediction & ~_is_repeat(entries.prediction, has_prediction, stored, ids)

    truth_of_id = np.full(len(by_id), _NO_ROW)
    truth_of_id[ids[has_truth]] = rows[has_truth]
    own_truth = truth_of_id[ids]
    later_half = np.maximum(rows, own_truth)
    paired = np.flatnonzero(is_first & (own_truth != _NO_ROW) & (later_half >= stored))
    truths, causes = own_truth[paired], later_half[paired]

    # A stored pair that lends its truth to another model's prediction stays as it is.
    is_used = np.zeros(len(entries), np.bool_)
    is_used[truths] = ~is_first[truths]
    is_used[paired] = True
    results = np.where(is_first | has_truth, PENDING, np.where(has_prediction, DUPLICATE, UNLABELLED))
    results[causes] = SCORED
    new = np.flatnonzero(is_first[stored:]) + stored
    waiting = np.flatnonzero(((is_first | has_truth) & ~is_used)[stored:]) + stored

    pairs = _with_truths(entries, paired, truths)
    changes = Changes(
        results=results[stored:][is_taken[stored:]],
        events=Entries.concatenate([_without_truths(entries[new]), pairs]),
        kinds=np.repeat([Kind.EVENT.value, Kind.PAIR.value], [len(new), len(pairs)]),
        causes=np.concatenate([new, causes]),
        delays_ms=pairs.time_ms - pairs.predicted_ms,
        removed=np.flatnonzero(is_used[:stored]),
        added=Entries.concatenate([pairs, entries[waiting]]),
    )
    return changes, np.flatnonzero(~is_taken)


def _is_simple(entries: Entries, stored: int, horizon_ms: int, by_id: Groups, ids: Ints) -> Bools:
    """For each id, whether this file can handle it."""
    earliest_ms = -by_id.max(-np.minimum(entries.predicted_ms, entries.truth_ms))
    is_simple: Bools = (
        (by_id.max(entries.time_ms) - earliest_ms <= horizon_ms)
        & (by_id.sum(entries.truth_count) <= 1)
        & (by_id.sizes() <= MAX_ENTRIES_PER_ID)
    )
    # Ids that differ only beyond `_ID_BITS`.
    keys, first_keys = entries.key.view(np.int64), entries.key[by_id.first_rows[ids]].view(np.int64)
    is_simple[ids[np.flatnonzero(keys != first_keys) // 2]] = False
    # A stored truth beside other stored entries, which a shorter horizon may have kept it from.
    held = ids[:stored][entries.has_truth[:stored]]
    is_simple[held[np.bincount(ids[:stored], minlength=len(by_id))[held] > 1]] = False
    return is_simple


def _is_repeat(predictions: Coded[bytes], among: Bools, stored: int, ids: Ints) -> Bools:
    """Whether each row is a message whose model and version have predicted its id before."""
    is_repeat = among & (np.bincount(ids[among], minlength=len(ids))[ids] > 1)
    if len(rows := np.flatnonzero(is_repeat)):
        predictors = predictions[rows].compact().map(predictor_of).compact()
        is_repeat[rows[Groups(ids[rows], predictors.codes).first_rows]] = False
    is_repeat[:stored] = False
    return is_repeat


def _with_truths(entries: Entries, predictions: Ints, truths: Ints) -> Entries:
    pairs, truth_ms = entries[predictions], entries.truth_ms[truths]
    return replace(
        pairs,
        time_ms=np.maximum(pairs.predicted_ms, truth_ms),
        truth_ms=truth_ms,
        position=entries.position[truths],
        truth_count=np.ones_like(truths),
        truth=entries.truth[truths],
    )


def _without_truths(entries: Entries) -> Entries:
    return replace(
        entries, truth_count=np.zeros_like(entries.truth_count), truth=Coded.constant(b"", len(entries))
    )
