from types import SimpleNamespace

import proclimits
import psutil
import pytest

from thali.models.memory import require_memory


def test_a_job_too_large_is_refused_with_its_size(monkeypatch):
    monkeypatch.setenv("THALI_MEMORY_GB", "2")
    require_memory(1.9e9, "A job")
    with pytest.raises(MemoryError, match=r"A job needs 3\.00 GB, and the limit is 2\.00 GB"):
        require_memory(3e9, "A job")


@pytest.mark.parametrize(("container", "limit"), [(1e9, "0.50"), (None, "32.00")])
def test_the_limit_is_half_of_the_container_or_else_of_the_machine(monkeypatch, container, limit):
    monkeypatch.delenv("THALI_MEMORY_GB", raising=False)
    budget = container and proclimits.MemoryBudget(limit=container, used=0, available=container)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9))
    with pytest.raises(MemoryError, match=f"the limit is {limit} GB"):
        require_memory(40e9, "A job")
