"""The report as one HTML page, which needs no network."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from study_analysis.document import Document


def report_html(document: Document) -> str:
    loader = PackageLoader("study_analysis.formats", "")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template("report.html").render(vars(document))
