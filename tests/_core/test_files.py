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
