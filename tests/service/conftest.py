import pytest

import insitu
from tests.service.running import Gate, serving
from tests.support.postgres import PASSWORD


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One worker, small limits, and credentials of its own that no user may borrow."""
    folder = tmp_path_factory.mktemp("service")
    (folder / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    (folder / ".pgpass").chmod(0o600)
    own = {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(folder / ".pgpass"), "PGUSER": "admin"}
    limits = ["--upload-mb", 2, "--storage-mb", 3, "--queue", 5, "--queue-per-user", 3]
    with serving(folder, "--workers", 1, *limits, environment=own) as running:
        yield running


@pytest.fixture(scope="session")
def ana(service):
    return service.user("ana")


@pytest.fixture(scope="session")
def ben(service):
    return service.user("ben")


@pytest.fixture(scope="session")
def homes(cluster):
    """The name of a copy of the example, in both of the cluster's databases."""
    for database in ("plain", "routines"):
        cluster.load(database, "service_homes", insitu.example(600).to_arrow())
    return "service_homes"


@pytest.fixture
def gate(cluster):
    yield (gate := Gate(cluster))
    gate.open()
