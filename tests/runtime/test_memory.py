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
