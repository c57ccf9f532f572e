import os
import sys

import pytest

from siamjax import environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")


@pytest.fixture
def configure(monkeypatch, tmp_path):
    """Runs `configure_jax` with only the given environment variables, and returns the result."""

    def configure_with(**variables):
        variables = {"XDG_CACHE_HOME": str(tmp_path)} | variables
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", variables)
            environment.configure_jax()
        return variables

    return configure_with


def write_entries(cache_directory, access_times):
    """Writes a 100-byte cache entry for each name in `access_times`."""
    cache_directory.mkdir(parents=True)
    for name, access_time in access_times.items():
        (cache_directory / name).write_bytes(bytes(100))
        os.utime(cache_directory / name, (access_time, 0))


def test_configure_jax_creates_private_cache_directory(configure, tmp_path):
    expected = tmp_path / "siamjax" / "jax"
    assert configure()["JAX_COMPILATION_CACHE_DIR"] == str(expected)
    assert expected.stat().st_mode & 0o077 == 0


def test_configure_jax_disables_cache_if_directory_cannot_be_created(configure, tmp_path):
    (tmp_path / "siamjax").touch()
    assert "JAX_COMPILATION_CACHE_DIR" not in configure()


def test_configure_jax_disables_gpu_preallocation_unless_set(configure):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    assert configure()[name] == "false"
    assert configure(**{name: "true"})[name] == "true"


def test_configure_jax_deletes_least_recently_used_entries(configure, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "MAX_CACHE_BYTES", 200)
    cache_directory = tmp_path / "siamjax" / "jax"
    write_entries(
        cache_directory, {"a-cache": 30, "b-cache": 10, "c-cache": 40, "d-cache": 20, "notes": 1}
    )
    configure()
    assert {path.name for path in cache_directory.iterdir()} == {"a-cache", "c-cache", "notes"}


def test_configure_jax_does_not_prune_user_cache_directory(configure, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "MAX_CACHE_BYTES", 0)
    cache_directory = tmp_path / "custom"
    write_entries(cache_directory, {"a-cache": 1})
    variables = configure(JAX_COMPILATION_CACHE_DIR=str(cache_directory))
    assert variables["JAX_COMPILATION_CACHE_DIR"] == str(cache_directory)
    assert (cache_directory / "a-cache").exists()
