"""Pages. Everything that a template prints is escaped. The dashboard adds its own templates."""

from functools import partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from calibrant.errors import listed
from calibrant.text import (
    conclusions,
    decisions,
    diagrams,
    guidance,
    map_charts,
    sentences,
    snippets,
    time_charts,
    validation_charts,
)
from calibrant.text.rates import duration
from calibrant.text.wording import on_a_page, worded
from calibrant.version import __version__

STATIC = Path(__file__).with_name("static")
PLOTLY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def environment(*more_templates: Path) -> Environment:
    """Build the Jinja environment, with the helpers and filters that the templates use."""
    templates = Environment(
        loader=FileSystemLoader([*more_templates, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        sentences=sentences,
        decisions=decisions,
        diagrams=diagrams,
        guidance=guidance,
        map_charts=map_charts,
        snippets=snippets,
        time_charts=time_charts,
        validation_charts=validation_charts,
        conclusion_of_report=partial(conclusions.of_report, spell=on_a_page),
        conclusion_of_fit=partial(conclusions.of_fit, spell=on_a_page),
        release=__version__,
    )
    templates.filters.update(
        number=sentences.number,
        count="{:,}".format,
        moment="{:%Y-%m-%d %H:%M}".format,
        listed=listed,
        duration=duration,
        on_a_page=on_a_page,
        worded=partial(worded, spell=on_a_page),
    )
    return templates


def standalone(content: str, title: str, **values: object) -> bytes:
    """Render the template ``content`` as one HTML page, with its styles and scripts inlined."""
    style, *scripts = (
        path.read_text(encoding="utf-8")
        for path in (STATIC / "style.css", PLOTLY, STATIC / "diagram.js", STATIC / "charts.js")
    )
    frame = {"content": content, "title": title, "style": style, "scripts": scripts}
    return environment().get_template("standalone.html").render(frame | values).encode()
