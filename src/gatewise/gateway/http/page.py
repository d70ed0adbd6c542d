"""The gateway's status page: one HTML file, with no script and nothing fetched from elsewhere."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from gatewise.gateway.figures import wording
from gatewise.gateway.figures.status import Status

DAYS_CHARTED = 30


def render(status: Status) -> str:
    days = dict(list(status.by_day.items())[-DAYS_CHARTED:])
    highest = max((max(day.spent, day.baseline) for day in days.values()), default=0)
    return _template().render(status=status, days=days, highest=highest or 1, say=wording)


@cache
def _template() -> Template:
    text = files(__package__).joinpath("page.html").read_text("utf-8")
    return Environment(autoescape=True, undefined=StrictUndefined).from_string(text)
