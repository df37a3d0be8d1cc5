import os
import resource
import stat

import pytest

from loadaware.base.errors import ConfigError
from loadaware.base.files import check_outputs, whole_file, write_text


def test_a_write_that_runs_out_of_room_leaves_the_file_before_it(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("good")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**26, before[1]))
    try:
        with pytest.raises(ConfigError, match=r"cannot write .*report.html: File too large"), whole_file(path) as file:
            file.seek(2**26 - 2)
            file.write(b"too much")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert path.read_text() == "good"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), whole_file(tmp_path / "new") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_text(link, "né")
    assert link.is_symlink() and target.read_text("utf-8") == "né"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check_outputs([pipe], [])
    write_text(pipe, "text")
    assert os.read(reader, 10) == b"text" and pipe.is_fifo()
    os.close(reader)


@pytest.mark.parametrize(("name", "why"), [(".", "a directory"), ("no/such", "no such"), ("in", "named twice")])
def test_an_output_that_cannot_be_written_is_found_before_the_work(tmp_path, name, why):
    with pytest.raises(ConfigError, match=why):
        check_outputs([None, tmp_path / name], [tmp_path / "in"])
