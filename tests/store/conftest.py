"""A real MLflow server, behind a gateway."""

import io
import shutil
import threading

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from gateway_support import Gateway
from study.core.workspace import Workspace


@pytest.fixture(scope="module")
def _server(tmp_path_factory, _empty_store):
    from mlflow.server import app, constants, handlers

    folder, gateway = tmp_path_factory.mktemp("server"), Gateway()

    @Request.application
    def answer(request):
        with Request(request.environ.copy()) as peeked:
            content = peeked.get_data()
        text = request.path + content.decode("latin-1")
        if gateway.status and all(word in text for word in gateway.words):
            return Response(gateway.body, gateway.status)
        request.environ["wsgi.input"] = io.BytesIO(content)
        return app

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            constants.BACKEND_STORE_URI_ENV_VAR, f"sqlite:///{shutil.copy(_empty_store, folder)}"
        )
        patch.setenv(constants.ARTIFACT_ROOT_ENV_VAR, str(folder / "files"))
        patch.setattr(handlers, "_tracking_store", None)
        server = make_server("127.0.0.1", 0, answer)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        gateway.uri = f"http://127.0.0.1:{server.server_port}"
        yield gateway
        server.shutdown()


@pytest.fixture
def gateway(_server, monkeypatch):
    monkeypatch.setattr("study.store.recorder._PATIENCE_SECONDS", 0)
    _server.status, _server.body = 0, Gateway.body
    return _server


@pytest.fixture
def remote(tmp_path, gateway):
    return Workspace.at(tmp_path / "studies", gateway.uri)
