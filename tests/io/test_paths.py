import pytest

from siamjax import InputError
from siamjax.io.paths import check_replaceable, lock_output, write_atomically


def test_check_replaceable_protects_only_foreign_content(tmp_path):
    path = tmp_path / "a.txt"
    check_replaceable(path, b"^header")
    for content in ("", "header\n1"):
        path.write_text(content)
        check_replaceable(path, b"^header")
    path.write_text("1,2,3,4\nheader")
    check_replaceable(path, b"^header", overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        check_replaceable(path, b"^header")


@pytest.mark.parametrize(("name", "is_directory"), [("a.csv", False), ("a/b", True)])
def test_lock_output_excludes_second_run_and_leaves_nothing(tmp_path, name, is_directory):
    for _ in range(2):
        with lock_output(tmp_path / name, is_directory):
            second_lock = lock_output(tmp_path / name, is_directory)
            with pytest.raises(InputError, match="Another run"), second_lock:
                pass
            assert (tmp_path / name).exists()
        assert not list(tmp_path.iterdir())


def test_write_atomically_keeps_old_content_on_failure(tmp_path):
    def generate_chunks():
        yield b"partial"
        raise OSError("No space left on device")

    path = tmp_path / "new" / "a.txt"
    write_atomically(path, b"old")
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, generate_chunks())
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
