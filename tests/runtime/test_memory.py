import subprocess
import sys

import numpy as np
import pytest

import retrodict as rd
from retrodict.runtime import memory
from retrodict.runtime.memory import check_memory


def test_the_refusal_gives_the_size_and_the_cure():
    check_memory(1e8, "this", "Ask for less")
    with pytest.raises(rd.DataError, match=r"this would need 2,500\.0 TB .* Ask for less\."):
        check_memory(2.5e15, "this", "Ask for less")


def test_the_environment_sets_the_limit(monkeypatch):
    monkeypatch.setenv("RETRODICT_MEMORY", "0.5")
    check_memory(4e8, "this", "Ask for less")
    with pytest.raises(rd.DataError, match=r"1\.2 GB of memory, and 500\.0 MB is available"):
        check_memory(1.2e9, "this", "Ask for less")


@pytest.mark.parametrize("text", ["much", "0", "-1", "inf", "nan"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("RETRODICT_MEMORY", text)
    with pytest.raises(rd.DataError, match="RETRODICT_MEMORY is"):
        check_memory(1e9, "this", "Ask for less")


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "used", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("0::/", "", "memory.max", "memory.current", ""),
        ("5:cpu:/\n4:memory:/hidden", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
         "total_"),
    ],
)  # fmt: skip
def test_a_control_group_sets_the_limit(
    monkeypatch, tmp_path, membership, folder, limit, used, prefix
):
    files = {
        "self": membership,
        "job/step/memory.max": "max",
        f"{folder}/{limit}": 400_000_000,
        f"{folder}/{used}": 350_000_000,
        f"{folder}/memory.stat": f"anon 7\n{prefix}inactive_file 50000000",
    }
    for name, text in files.items():
        (path := tmp_path / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    monkeypatch.delenv("RETRODICT_MEMORY", raising=False)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(rd.DataError, match=r"100\.0 MB is available"):
        check_memory(2e8, "this", "Ask for less")


def beam(cells):
    return rd.Solid(rd.Mesh.box(1, cells), 1e6, 0.3, 1000, fixed="xmin")


def table(rows):
    return dict.fromkeys("ty", np.linspace(0, 1, rows))


def decay(states, **options):
    return rd.solve_ivp(lambda t, y: -y, (0, 1), np.ones(states), **options)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: rd.Mesh.box(1, 40), "A mesh of 384,000 tetrahedra"),
        (lambda: rd.Mesh.box(1, 2**62), "A mesh of"),
        (lambda: rd.equilibrium(beam(23)), "An equilibrium of 73,002 tetrahedra"),
        (lambda: rd.simulate(beam(1), dt=0.1, frames=10**6), "1,000,000 frames"),
        (lambda: decay(100, dense_output=True).sol(np.zeros(10**5)), "at 100,000 times"),
        (lambda: rd.jacobian(np.sin)(np.ones(2000)), "2,000 derivatives"),
        (lambda: rd.grad(lambda x: np.outer(x, x).sum())(np.ones(2000)), "4,000,000 more numbers"),
        (lambda: rd.fit(lambda t, k=(1.0,) * 500: t, table(10**4)), "500 parameters to 10,000"),
        (lambda: rd.fit(lambda t, k=(1.0,) * 50: t, table(9), starts=10**5), "100,000 starts"),
    ],
)
def test_an_oversized_request_is_refused(request_, message, monkeypatch):
    monkeypatch.setenv("RETRODICT_MEMORY", "0.1")
    with pytest.raises(rd.DataError, match=f"{message}.* would need"):
        request_()


@pytest.mark.parametrize(
    "call",
    [
        lambda f: rd.grad(f)(1.0),
        lambda f: rd.minimize(f, 1.0, method="Nelder-Mead"),
        lambda f: rd.solve_ivp(lambda t, y: f(y), (0, 1), [1.0]),
    ],
)
def test_an_allocation_that_fails_unforeseen_is_refused_too(call):
    with pytest.raises(rd.DataError, match=r"not enough memory.*Unable to allocate") as caught:
        call(lambda x: x * np.ones(2**58)[0])
    assert isinstance(caught.value, MemoryError)


LIMITED = """
import psutil, resource, retrodict as rd
rd.Mesh.box(1, 1)
used = psutil.Process().memory_info().{1}
resource.setrlimit(resource.{0}, (used + 10**8, resource.getrlimit(resource.{0})[1]))
rd.Mesh.box(1, 40)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not hold to these limits")
@pytest.mark.parametrize("limit", [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_sets_the_limit(limit, monkeypatch):
    monkeypatch.delenv("RETRODICT_MEMORY", raising=False)
    command = [sys.executable, "-c", LIMITED.format(*limit)]
    error = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "A mesh of 384,000 tetrahedra would need 184.3 MB" in error
