"""A saved log is called free of faults only if all of it was read."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import tarfile
import zipfile

import pytest
from xopen import xopen

from drover.health.kernel import saved_log
from drover.model.common.errors import Code, DroverError
from drover.model.health.rules import HealthThresholds

CLEAN = b"[    1.000000] Linux version 6.8.0\n"
XID = b"[  812.000001] NVRM: Xid (PCI:0000:3b:00): 79, pid=41, name=train, GPU has fallen off the bus.\n"
LOG = CLEAN + XID


@pytest.fixture
def read(tmp_path):
    def xids_in(content):
        (path := tmp_path / "log").write_bytes(content)
        return [fault["xid"] for fault in saved_log.faults_in_file(path, HealthThresholds())]

    return xids_in


def refusal_of(read, content):
    with pytest.raises(DroverError) as refusal:
        read(content)
    assert refusal.value.code is Code.BAD_INPUT
    return refusal.value.cause


def zstd(content):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", format="zst", threads=0) as file:
        file.write(content)
    return buffer.getvalue()


def tarred(**members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dmesg.txt", content)
    return buffer.getvalue()


COMPRESSIONS = [gzip.compress, bz2.compress, lzma.compress, zstd]


@pytest.mark.parametrize("compress", COMPRESSIONS)
def test_a_compressed_log_is_read_whatever_its_name(read, compress):
    assert (read(compress(LOG)), read(compress(CLEAN)), read(compress(CLEAN) + compress(XID))) == ([79], [], [79])


@pytest.mark.parametrize("compress", COMPRESSIONS)
def test_a_compressed_log_that_is_cut_short_is_refused(read, compress):
    assert "Cannot judge" in refusal_of(read, compress(CLEAN * 100)[:-6])


def test_a_refusal_names_the_faults_that_were_read_before_the_damage(read):
    assert "shows: Xid 79" in refusal_of(read, gzip.compress(LOG + CLEAN * 20_000)[:-20])


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LOG.decode().encode("utf-16")),
        LOG.decode().encode("utf-32"),
        CLEAN + XID.decode().encode("utf-16-le"),
        bytes(10_000_000) + XID,
        XID.replace(b"NVRM: ", b"\x1b[33mNVRM: \x1b[0m\x1b[31m"),
        tarred(old=CLEAN, new=XID),
    ],
    ids=["compressed UTF-16", "UTF-32", "two encodings", "a hole of zeros", "colors", "an archive of text"],
)
def test_a_fault_is_found_in_a_log_that_was_saved_oddly(read, content):
    assert read(content) == [79]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "it is empty", id="empty"),
        pytest.param(gzip.compress(b"\n"), "it is empty", id="compressed and empty"),
        pytest.param(b"dmesg: read kernel buffer failed: Operation not permitted\n", "none of its lines", id="error"),
        pytest.param(b"-- No entries --\n", "none of its lines", id="empty journal"),
        pytest.param(b"myjob: the GPU has fallen off the bus\n", "none of its lines", id="another log"),
        pytest.param(CLEAN + XID[:38], "line 2 is cut short", id="truncated"),
        pytest.param(CLEAN.decode().encode("utf-16") + XID, "another encoding", id="appended"),
        pytest.param(zipped(LOG), "binary data", id="zip"),
        pytest.param(tarred(new=CLEAN, old=gzip.compress(XID, mtime=0)), "binary data", id="rotated logs"),
        pytest.param(gzip.compress(gzip.compress(LOG, mtime=0)), "binary data", id="compressed twice"),
        pytest.param(CLEAN + random.Random(0).randbytes(500), "binary data", id="partly binary"),
        pytest.param(CLEAN + b"x" * 5_000_000 + XID + b"x" * 100_000, "a line of more than", id="endless line"),
    ],
)
def test_a_log_that_was_not_fully_read_is_never_reported_as_clean(read, content, cause):
    assert cause in refusal_of(read, content)


def test_a_log_that_expands_without_end_is_refused(read, monkeypatch):
    monkeypatch.setattr(saved_log, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(saved_log, "MAX_FAULTS", 100)
    assert "larger than 1 MiB" in refusal_of(read, gzip.compress(CLEAN * 100_000))
    assert "more than 100 faults" in refusal_of(read, gzip.compress(XID * 101))


def test_a_refused_archive_can_be_read_in_the_way_that_the_refusal_gives(read, tmp_path):
    refusal_of(read, tarred(new=CLEAN, old=gzip.compress(XID, mtime=0)))
    assert read(subprocess.run(["tar", "-xOf", tmp_path / "log", "old"], capture_output=True, check=True).stdout) == [
        79
    ]


@pytest.mark.parametrize(
    "line",
    [
        "[Tue Feb  3 01:02:03 2026] usb 1-1: new device",
        "2026-02-03T01:02:03,000001+01:00 usb 1-1: new device",
        "Feb 03 01:02:03 box kernel: usb 1-1: new device",
        "6,901,77000001,-;usb 1-1: new device",
        "pci 0000:00:01.0: enabling device",
    ],
)
def test_a_clean_log_of_any_format_is_clean(read, line):
    assert read(line.encode()) == []
