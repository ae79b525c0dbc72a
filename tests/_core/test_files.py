import errno
import os
import stat

import pytest

from jaxmk._core.files import atomic_write


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    file = tmp_path / "model"
    file.write_bytes(b"old")
    file.chmod(mode)
    with atomic_write(file) as stream:
        stream.write(b"new")
        assert not os.fstat(stream.fileno()).st_mode & 0o777 & ~mode
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", mode)


def test_a_named_pipe_is_written_into(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as stream:
            stream.write(b"rows")
        assert reader.read() == b"rows"
    assert pipe.is_fifo()


@pytest.mark.parametrize(("locked", "message"), [("model", "it is"), (".", "its folder is")])
def test_what_is_read_only_is_left_alone(tmp_path, locked, message):
    file = tmp_path / "model"
    file.write_bytes(b"old")
    (tmp_path / locked).chmod(0o555)
    with pytest.raises(PermissionError, match=f"model: {message} read-only"), atomic_write(file):
        pytest.fail("The work began.")
    assert file.read_bytes() == b"old"


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(OSError, match="model: Disk full"), atomic_write(tmp_path / "model") as file:
        raise OSError(errno.ENOSPC, "Disk full", file.name)
    assert not list(tmp_path.iterdir())
