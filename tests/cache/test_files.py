"""Whatever happens to the directory costs a trace and nothing else."""

import errno
import os
import resource
import signal
import stat
import struct

import pytest
import torch

import graphlift
from graphlift.cli import main
from graphlift.files import directory
from graphlift.files.directory import MEGABYTE, Directory
from restarts import files, in_process, launch, root, run, start

PROGRAM = """
def main(jit):
    return jit(lambda x: x * 2 + 1)(torch.ones(2))
"""
KEY, NEIGHBOUR = f"{0:032x}", f"{32:032x}"


def assert_traced_quietly(found, why=None):
    assert (found.captures, found.loads, found.warnings) == (1, 0, [])
    assert found.not_stored == [] if why is None else why in found.not_stored[0]


@pytest.mark.parametrize(
    ("variable", "place"), [("XDG_CACHE_HOME", "graphlift"), ("HOME", ".cache/graphlift")]
)
def test_it_is_on_by_default_in_the_users_cache_directory(monkeypatch, tmp_path, variable, place):
    monkeypatch.delenv("GRAPHLIFT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    start(PROGRAM)
    assert len(Directory(tmp_path / place, MEGABYTE).entries()) == 1


def test_turned_off_it_is_neither_written_nor_read(monkeypatch):
    def turn_off():
        monkeypatch.setenv("GRAPHLIFT_CACHE", "0")

    assert_traced_quietly(start(PROGRAM, turn_off))
    assert not root().exists()
    start(PROGRAM)
    assert_traced_quietly(start(PROGRAM, turn_off))


def test_it_is_private_whatever_the_umask():
    start(PROGRAM, lambda: os.umask(0))
    [entry] = files()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (root(), entry.parent, entry)] == [
        0o700,
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
@pytest.mark.parametrize("level", [0, 1], ids=["folder", "root"])
def test_a_directory_that_others_can_write_to_is_refused(mode, level):
    start(PROGRAM)
    [entry] = files()
    entry.parents[level].chmod(mode)
    before, second = entry.stat(), start(PROGRAM)
    assert (second.captures, second.loads) == (1, 0)
    assert f"others can write to {entry.parents[level]}" in second.warnings[0]
    assert (files(), entry.stat().st_ino) == ([entry], before.st_ino)


def test_a_directory_of_another_user_is_refused():
    start(PROGRAM)
    second = start(PROGRAM, lambda: setattr(os, "geteuid", lambda: os.getuid() + 1))
    assert second.loads == 0 and "belongs to another user" in second.warnings[0]


DAMAGE = {
    "empty": lambda path, data: path.write_bytes(b""),
    "truncated": lambda path, data: path.write_bytes(data[:-1]),
    "halved": lambda path, data: path.write_bytes(data[: len(data) // 2]),
    "extended": lambda path, data: path.write_bytes(data + b"\0"),
    "altered": lambda path, data: path.write_bytes(data.replace(b"outputs[0]", b"outputs[1]")),
    "of another format": lambda path, data: path.write_bytes(data.replace(b"segment ", b"segment 9", 1)),
    "renamed": lambda path, data: path.rename(path.with_name(path.name.replace("-0-", "-1-"))),
    "writable by others": lambda path, data: path.chmod(0o666),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_entry_is_traced_again_and_replaced(name):
    start(PROGRAM)
    [entry] = files()
    DAMAGE[name](entry, entry.read_bytes())
    assert_traced_quietly(start(PROGRAM))
    assert start(PROGRAM).captures == 0


def test_an_intact_file_that_is_no_segment_is_passed_over():
    start(PROGRAM)
    place = Directory.from_environment()
    [entry] = place.entries()
    place.write(entry.key, entry.rank, place.read(entry)[:-40], variants=1)
    assert_traced_quietly(start(PROGRAM))


def test_a_writer_that_is_killed_midway_leaves_no_entry(capsys):
    def die_after_100_bytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert start(PROGRAM, die_after_100_bytes) is None
    assert [path.stat().st_size for path in files()] == [100]
    assert_traced_quietly(start(PROGRAM))
    assert start(PROGRAM).captures == 0
    assert main(["cache", "clear"]) == 0 and "Removed 1 segment " in capsys.readouterr().out
    assert not files()


def test_a_full_disk_leaves_nothing_behind():
    found = start(PROGRAM, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert_traced_quietly(found, "the cache directory cannot be used")
    assert not files()


def test_a_read_only_directory_is_still_read():
    def mount_read_only():
        """Modes alone would not stop root."""

        def refusing(function):
            def call(path, *args, **kwargs):
                if str(path).startswith(str(root())):
                    raise OSError(errno.EROFS, os.strerror(errno.EROFS))
                return function(path, *args, **kwargs)

            return call

        for name in ("open", "mkdir", "utime", "unlink"):
            setattr(os, name, refusing(getattr(os, name)))

    start(PROGRAM)
    before = files()
    assert start(PROGRAM, mount_read_only).captures == 0
    assert_traced_quietly(start(PROGRAM.replace("* 2", "* 3"), mount_read_only), "Read-only")
    assert files() == before


def test_a_file_in_place_of_the_directory_is_left_alone():
    root().write_text("mine")
    assert_traced_quietly(start(PROGRAM), "the cache directory cannot be used")
    assert root().read_text() == "mine"


def test_many_processes_share_it():
    programs = [PROGRAM.replace("* 2", f"* {number % 3}") for number in range(6)]
    running = [launch(run, program) for program in programs]
    assert not any((found := wait()).not_stored or found.warnings for wait in running)
    assert len(files()) == 3
    assert in_process(lambda: [run(program).captures for program in programs[:3]]) == [0, 0, 0]


def test_readers_see_whole_entries_while_others_write_and_evict():
    place = Directory(root(), 64 * MEGABYTE)

    def churn(number):
        whole = 0
        for turn in range(100):
            place.write(KEY, 0, bytes([number, turn]) * 4000, variants=2)
            for entry in place.find(KEY):
                try:
                    whole += len(place.read(entry)) == 8000
                except FileNotFoundError:
                    continue
        return whole

    assert all([wait() for wait in [launch(churn, number) for number in range(4)]])
    assert len(files()) <= 2


def test_its_size_is_bounded():
    place = Directory(root(), MEGABYTE)
    for number in range(400):
        place.write(f"{number:032x}", 0, bytes(10_000), variants=1)
    assert MEGABYTE / 2 < sum(path.stat().st_size for path in files()) <= MEGABYTE


@pytest.mark.parametrize(
    ("size", "keys", "variants", "most_files"),
    [(15_000, (KEY, NEIGHBOUR, KEY), 9, 9), (1, (KEY,) * 3, 2, 9), (1, (KEY, NEIGHBOUR, KEY), 9, 2)],
    ids=["bytes", "variants", "files"],
)
def test_the_least_recently_used_entry_makes_room(monkeypatch, size, keys, variants, most_files):
    monkeypatch.setattr(directory, "_MOST_IN_FOLDER", most_files)
    place = Directory(root(), MEGABYTE)
    used, unused = (place.write(keys[age], 0, bytes([age]) * size, variants=variants) for age in (0, 1))
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    place.note_use(next(entry for entry in place.entries() if entry.path == used))
    new = place.write(keys[2], 0, bytes([2]) * size, variants=variants)
    assert set(map(str, files())) == {used, new}


def test_an_entry_that_is_too_large_says_what_to_raise(monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE_SIZE", "1")
    assert_traced_quietly(start(PROGRAM.replace("x * 2 + 1", f"(x + 1, '{'a' * 40_000}')")), "_CACHE_SIZE")


@pytest.mark.parametrize("size", ["0", "-1", "1GB"])
def test_a_bad_size_is_named(monkeypatch, size):
    monkeypatch.setenv("GRAPHLIFT_CACHE_SIZE", size)
    with pytest.raises(ValueError, match=f"GRAPHLIFT_CACHE_SIZE .* not '{size}'"):
        graphlift.compile(torch.sin, backend="eager")


def test_it_holds_no_tensor_data():
    source = """
    layer, table = torch.nn.Linear(200, 200), torch.full((200,), 1234.5678)
    torch.nn.init.constant_(layer.weight, 1234.5678)
    def main(jit):
        return jit(lambda x, bias=table.clone(): (layer(x) + table + bias)[0])(table.clone())
    """
    assert not start(source).not_stored
    [data] = [path.read_bytes() for path in files()]
    value = torch.tensor(1234.5678).item()
    assert not any(each in data for each in (struct.pack("f", value), struct.pack(">d", value), b"1234.5"))
    assert len(data) < 40_000


def test_the_command_shows_it_and_clears_only_what_is_its_own(capsys):
    start(PROGRAM)
    others = [root() / "notes.txt", files()[0].parent / "notes.txt"]
    for path in others:
        path.write_text("mine")
    assert main(["cache"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"directory  {root()}",
        "state      on",
        "contents   1 segment (0.0 MB)",
        "limit      256 MB",
    ]
    assert main(["cache", "clear"]) == 0
    assert files() == sorted(others)
    assert_traced_quietly(start(PROGRAM))


def test_the_command_says_why_it_is_not_used(capsys, monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE", "0")
    assert main(["cache"]) == 0 and "off (GRAPHLIFT_CACHE)" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and not root().exists()
    root().mkdir()
    root().chmod(0o777)
    assert main(["cache"]) == 0 and "not used: others can write" in capsys.readouterr().out
    assert main(["cache", "clear"]) != 0
