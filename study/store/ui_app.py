"""MLflow's server as `study ui` starts it. MLflow finds it through the entry point `mlflow.app`.

The UI has two modes, and forgets the one in a link as soon as a run is opened. It then falls back
on a choice that the browser has stored, or else on the mode for language models, which lists no
runs. So the first page stores the right choice. It also keeps the assistant's panel from opening by
itself, over the columns of the scores.
"""

from typing import Any

_CHOOSE_MODE = b"""<script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
</script>"""


def create_app() -> Any:
    """MLflow's own application, with one script added to its page."""
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    serve_page = pages.view_functions["serve"]

    def serve_with_mode() -> Any:
        response: Any = serve_page()
        response.direct_passthrough = False
        response.set_data(response.get_data().replace(b"<head>", b"<head>" + _CHOOSE_MODE, 1))
        return response

    pages.view_functions["serve"] = serve_with_mode
    return app
