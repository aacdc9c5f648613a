"""Per-class recall for classifiers in production.

>>> import monitor
>>> monitor.report(["cat", "cat", "dog"], ["cat", "dog", "dog"]).classes["cat"].recall
0.5
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.core.counts import Counts as Counts
    from monitor.core.errors import ConfigError as ConfigError
    from monitor.core.errors import InputError as InputError
    from monitor.detector.alerts import Alert as Alert
    from monitor.evaluation.comparison import Comparison as Comparison
    from monitor.evaluation.report import Report as Report
    from monitor.library.live import Monitor as Monitor
    from monitor.library.offline import compare as compare
    from monitor.library.offline import count as count
    from monitor.library.offline import report as report
    from monitor.library.offline import show as show
else:
    # Each name is imported when it is first used: `--help` needs no NumPy, and `report` no detector.
    _MODULES = {
        "Alert": "detector.alerts",
        "Comparison": "evaluation.comparison",
        "ConfigError": "core.errors",
        "Counts": "core.counts",
        "InputError": "core.errors",
        "Monitor": "library.live",
        "Report": "evaluation.report",
        **dict.fromkeys(["compare", "count", "report", "show"], "library.offline"),
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"monitor.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
