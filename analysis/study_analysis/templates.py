"""Fills in the HTML templates in `formats`. All text is escaped."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def rendered(template: str, **values: Any) -> str:
    """The template with this file name, filled in."""
    loader = PackageLoader("study_analysis.formats", "")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.globals["id"] = id
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(template).render(values)
