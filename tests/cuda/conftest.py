"""A test that takes `cupy` runs on the host, through a stand-in, and on a GPU if there is one."""

import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import retrodict as rd
from retrodict.kernels.cuda.runtime import check_device


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the CPU's tests that `test_events.py` repeats, all cases but the first are slow."""
    seen = set()
    for item in items:
        if item.path == Path(__file__).with_name("test_events.py"):
            case = item.originalname, item.callspec.params["cupy"]
            if case in seen:
                item.add_marker("slow")
            seen.add(case)


@cache
def _stand_in():
    pytest.importorskip("cupy")
    if not shutil.which("c++"):
        pytest.skip("There is no C++ compiler.")
    import host_cuda

    return host_cuda.stand_in()


@pytest.fixture
def on_host(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", _stand_in())
    monkeypatch.setattr("host_cuda.ORDERS", np.random.default_rng(0))
    return sys.modules["cupy"]


@pytest.fixture
def on_gpu():
    try:
        check_device("cuda")
    except rd.DeviceError as error:
        pytest.skip(str(error))
    return sys.modules["cupy"]


@pytest.fixture(params=["on_host", "on_gpu"])
def cupy(request):
    return request.getfixturevalue(request.param)
