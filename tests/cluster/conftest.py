import pytest

from fastbode._cluster.tasks import Tasks

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    # `dashboard_address=None` leaves a status server, which would otherwise listen on every interface.
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options
    ) as local:
        yield local


@pytest.fixture
def passes(monkeypatch):
    """The names of the passes that reduce over all the rows."""
    names = []

    def reduce(tasks, step, *arguments, original=Tasks.reduce):
        names.append(step)
        return original(tasks, step, *arguments)

    monkeypatch.setattr(Tasks, "reduce", reduce)
    return names


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client
