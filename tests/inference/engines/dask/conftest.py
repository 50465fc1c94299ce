import pytest
from dask.distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def client():
    """Two worker processes, on loopback."""
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as connected:
        yield connected
