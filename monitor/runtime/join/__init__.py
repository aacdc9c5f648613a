"""Matches predictions with the truths that come before or after them, by id.

- `entries`: what is remembered of each id, as columns.
- `pairing`: the rules.
- `one_truth`: what the rules come to for an id with a single truth, which is nearly every id.
- `log`: the entries on disk.
- `join` connects them, and keeps the counters.
"""

from monitor.runtime.join.join import Join

__all__ = ["Join"]
