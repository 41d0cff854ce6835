"""Self-contained HTML pages: one look, in light and dark, with nothing fetched from elsewhere."""

import re
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from keepwarm.durations import format_duration
from keepwarm.money import format_usd


def render(package: str, template: str, **context: object) -> str:
    """Fill `template` from the `templates` folder of `package`. It may extend `base.html`."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        usd=format_usd, duration=format_duration, grouped="{:,}".format, prose=_prose
    )
    return environment


def _prose(message: str) -> Markup:
    """A message that is also written to terminals, where backticks mark a command."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))
