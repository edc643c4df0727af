"""The report as Markdown, LaTeX, CSV and HTML. Users' labels stay text in every one."""
