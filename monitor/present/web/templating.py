"""Fills the templates. A document holds its own style and script, and a policy that allows nothing else."""

import re
from base64 import b64encode
from functools import cache, lru_cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, TypeGuard

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.core.labels import NOTHING, RESERVED_NAMES, UNDECLARED
from monitor.core.streams import OVERFLOW
from monitor.core.text import amount, counted, listed, printable
from monitor.detector.alerts import ALL_VERSIONS, NO_LONGER_PREDICTED
from monitor.present import reports
from monitor.present.incidents import ENDINGS, sentences, where_it_fell
from monitor.present.web.alerts import TONES

_LONG_NAME = 20
_IN_WORDS = {RESERVED_NAMES[UNDECLARED]: "undeclared", OVERFLOW: "others, pooled", ALL_VERSIONS: "all"}
_UNDEFINED = Markup('<span class="faint" title="undefined">–</span>')


def render(template: str, *, live: bool = False, **values: Any) -> str:
    """Only a live page may make a request, and then only to where it came from."""
    style = _static("page.css")
    script = _static("idiomorph.min.js") + _static("live.js") if live else _static("tables.js")
    origin = "'self'" if live else "'none'"
    policy = (
        f"default-src 'none'; base-uri 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; require-trusted-types-for 'script'; "
        f"connect-src {origin}; form-action {origin}"
    )
    return _TEMPLATES.get_template(template).render(
        values, live=live, style=style, script=script, policy=policy
    )


@cache
def _static(name: str) -> Markup:
    return Markup((files("monitor.present.web") / "static" / name).read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _is_known(number: float | None) -> TypeGuard[float]:
    """Snapshots have NaN where reports have None."""
    return number is not None and number == number


def _number(number: float | None, form: str) -> str:
    return format(number, form).replace("-", "−") if _is_known(number) else _UNDEFINED


def _percent(share: float | None) -> str:
    """Never rounds to all or nothing, which would hide the one event that matters.

    >>> _percent(0.25), _percent(0.0001), _percent(0.9999), _percent(1)
    ('25.0%', '<0.1%', '>99.9%', '100%')
    """
    if not _is_known(share) or share in (0, 1):
        return _number(share, ".0%")
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _key(*parts: object) -> str:
    """An element's id, from what it is about. The refresh matches elements by it."""
    return sha256(ascii(parts).encode()).hexdigest()[:12]


@lru_cache(maxsize=4_096)
def _named(name: str, nothing: str = "not given") -> Markup:
    """A user's name, whole. Reserved names are put in words; `nothing` has those for `__none__`."""
    if words := nothing if name == RESERVED_NAMES[NOTHING] else _IN_WORDS.get(name):
        return Markup('<i class="name">{}</i>').format(words)
    if len(name) <= _LONG_NAME:
        return Markup('<bdi class="name">{}</bdi>').format(printable(name))
    pieces = re.split(r"(?<=[/_.])(?=[^\W\d_]{3})", printable(name))  # So that it wraps between its words.
    return Markup('<bdi class="name long">{}</bdi>').format(Markup("<wbr>").join(pieces))


def _visible(value: object) -> object:
    """Control characters are spelled out, so that a name can neither hide nor reverse the text around it."""
    return printable(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader("monitor.present.web"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.tests["known"] = _is_known
_TEMPLATES.globals.update(
    ALL_VERSIONS=ALL_VERSIONS,
    NO_LONGER_PREDICTED=NO_LONGER_PREDICTED,
    TONES=TONES,
    key=_key,
    ENDINGS=ENDINGS,
    sentences=sentences,
    where_it_fell=where_it_fell,
    named=_named,
    reports=reports,
)
_TEMPLATES.filters.update(
    number=_number,
    score=lambda score: _number(score, ".3f"),
    whole=amount,
    percent=_percent,
    along=lambda share: f"{100 * share:.1f}%",
    counted=counted,
    listed=listed,
)
