"""The report as one HTML page, which needs no network."""

from study_analysis.document import Document
from study_analysis.templates import rendered


def report_html(document: Document) -> str:
    return rendered("report.html", **vars(document))
