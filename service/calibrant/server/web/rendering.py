"""Templates. Everything that they print is escaped."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from calibrant import __version__
from calibrant.errors import listed
from calibrant.text import diagrams, guidance, map_charts, sentences, snippets, time_charts
from calibrant.text.doors import in_form_words

STATIC = Path(__file__).with_name("static")
PLOTLY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))

_templates = Environment(
    loader=PackageLoader("calibrant.server.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    sentences=sentences,
    diagrams=diagrams,
    guidance=guidance,
    map_charts=map_charts,
    snippets=snippets,
    time_charts=time_charts,
    release=__version__,
)
_templates.filters.update(
    number=sentences.number,
    count="{:,}".format,
    moment="{:%Y-%m-%d %H:%M}".format,
    listed=listed,
    in_form_words=in_form_words,
)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def standalone(content: str, title: str, **values: object) -> bytes:
    """One page that holds its own styles and scripts."""
    style, *scripts = (
        path.read_text(encoding="utf-8")
        for path in (STATIC / "style.css", PLOTLY, STATIC / "diagram.js", STATIC / "charts.js")
    )
    frame = {"content": content, "title": title, "style": style, "scripts": scripts}
    return render("standalone.html", **frame, **values).encode()
