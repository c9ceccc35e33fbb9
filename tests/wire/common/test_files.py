import errno
import resource
from pathlib import Path

import pytest

from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically, write_atomically


def write_directory(path, content=b"1"):
    with create_directory_atomically(path) as temporary_directory:
        write_atomically(temporary_directory / "nested" / "a", content)
        (temporary_directory / "b").write_bytes(content)


@pytest.mark.parametrize("path", [".", "../link", "../target", "../target/"])
def test_existing_directory_is_filled_and_not_replaced(tmp_path, monkeypatch, path):
    target = tmp_path / "target"
    (target / "lost+found").mkdir(parents=True)
    (tmp_path / "link").symlink_to(target)
    inode = target.stat().st_ino  # a mount point's inode cannot be replaced
    monkeypatch.chdir(target)
    write_directory(Path(path))
    assert target.stat().st_ino == inode and (tmp_path / "link").is_symlink()
    assert sorted(entry.name for entry in Path().iterdir()) == ["b", "lost+found", "nested"]
    with pytest.raises(UserError, match="already exists"):
        write_directory(Path(path))


def test_dangling_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("disk/target")
    write_directory(tmp_path / "link")
    assert (tmp_path / "disk" / "target" / "b").read_bytes() == b"1"


@pytest.mark.parametrize("name", ["", "absent"])
def test_concurrent_writer_is_not_overwritten(tmp_path, name):
    with pytest.raises(UserError, match="already exists"), create_directory_atomically(tmp_path / name) as temporary:
        (temporary / "b").write_bytes(b"2")
        write_directory(tmp_path / name)
    assert (tmp_path / name / "b").read_bytes() == b"1"


@pytest.mark.parametrize("write", [write_atomically, write_directory])
def test_failed_write_names_the_destination_and_leaves_no_file(tmp_path, write):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write(tmp_path / "out", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path / "out"))
    assert not list(tmp_path.iterdir())
