from types import SimpleNamespace

from study.launch.ray_tune import job_server


def test_a_job_knows_how_long_it_has_waited(monkeypatch):
    server, clock = job_server.JobServer(), iter([10.0, 70.0])
    monkeypatch.setattr(job_server, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert server.get(0) is None
    server.put(0, ["job"])
    assert server.get(0) == (["job"], 60.0)
