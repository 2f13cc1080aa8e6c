"""Render the self-contained HTML pages of reports, whose templates extend page.html."""

from base64 import b64encode
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_clm.analysis.charts import Chart
from napari_clm.analysis.figures import is_wide, render_chart


def render_page(template_name: str, **variables: object) -> str:
    """Render a template of this package. Every value is escaped, so users' text stays text."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    template = environment.get_template(template_name)
    return template.render(version=version("napari-clm"), **variables)


def encode_plot(chart: Chart) -> dict[str, object]:
    """Return `chart` as an item for the `render_plots` macro of page.html."""
    source = encode_data_url("image/svg+xml", render_chart(chart, ".svg"))
    return {"title": chart.title, "source": source, "wide": is_wide(chart)}


def encode_data_url(media_type: str, content: bytes) -> str:
    """Return a URL that contains `content`."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"
