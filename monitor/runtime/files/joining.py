"""A join that keeps no state, for `replay`, `report` and the library."""

from collections.abc import Mapping
from contextlib import ExitStack

from monitor.core.model_settings import ModelSettings
from monitor.runtime.join import Join
from monitor.runtime.state.store import Store


class TemporaryJoin(Join):
    def __init__(
        self, horizon_s: float, stack: ExitStack, models: Mapping[str, ModelSettings] | None = None
    ) -> None:
        """Its entries are in a temporary file until `stack` closes."""
        super().__init__(stack.enter_context(Store(None)), horizon_s, models)
