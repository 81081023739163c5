import os
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from drover.health.check import Host, Unreadable
from drover.health.kernel.cursor import MAX_FAULTS
from drover.health.kernel.log import KERNEL_LOG, kernel_log_follower

UUID = "GPU-00000000-1111-2222-3333-444444444444"


def xid(number, bus="5e", text="Ch 00000002"):
    return f"NVRM: Xid (PCI:0000:{bus}:00): {number}, {text}"


def numbers(faults):
    return [fault.xid for fault in faults]


class Kernel:
    """A file stands in for the device. A record's sequence number is also its second."""

    def __init__(self, root):
        self.root, self.device, self.sequence = root, root / "dev/kmsg", 0
        self.device.parent.mkdir()
        (root / "proc/sys/kernel/random").mkdir(parents=True)
        self.boot("first")

    def boot(self, boot_id):
        (self.root / "proc/sys/kernel/random/boot_id").write_text(boot_id)
        self.device.write_bytes(b"")
        self.sequence = 0

    def log(self, *messages, priority=4):
        with self.device.open("ab") as device:
            for message in messages:
                device.write(f"{priority},{self.sequence},{self.sequence}000000,-;{message}\n".encode("latin-1"))
                self.sequence += 1

    def agent(self):
        follower = kernel_log_follower(Host(self.root))
        follower.cursor_file = self.root / "state/cursor.json"
        return follower


@pytest.fixture
def kernel(tmp_path):
    return Kernel(tmp_path)


def test_a_fault_is_reported_once_and_stays_in_the_reading(kernel):
    host = Host(kernel.root)
    kernel.log(f"NVRM: GPU at PCI:0000:5e:00: {UUID}", xid(79) + "\n SUBSYSTEM=pci")
    (fault,) = KERNEL_LOG.read(host).faults
    assert (fault.xid, fault.pci, fault.uuid, fault.sequence, fault.seconds) == (79, "0000:5e:00", UUID, 1, 1.0)
    assert kernel_log_follower(host).take_new_faults() == [fault]
    assert kernel_log_follower(host).take_new_faults() == []
    assert KERNEL_LOG.read(host).faults == (fault,)


def test_a_restart_reports_only_new_faults_and_keeps_those_that_the_ring_buffer_has_lost(kernel):
    kernel.log(xid(79))
    assert numbers(kernel.agent().take_new_faults()) == [79]
    kernel.log(xid(48))
    assert numbers(kernel.agent().take_new_faults()) == [48]
    kernel.device.write_bytes(b"")
    assert numbers(kernel.agent().events().faults) == [79, 48]


def test_the_cursor_of_another_boot_counts_for_nothing(kernel):
    kernel.log("filler", xid(79))
    kernel.agent().take_new_faults()
    kernel.boot("second")
    kernel.log(xid(48))
    agent = kernel.agent()
    assert numbers(agent.take_new_faults()) == numbers(agent.events().faults) == [48]


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"boot_id": "first", "sequence": "far"}'])
def test_a_damaged_cursor_is_a_fresh_start(kernel, content):
    kernel.log(xid(79))
    kernel.agent().take_new_faults()
    kernel.agent().cursor_file.write_bytes(content)
    assert numbers(kernel.agent().take_new_faults()) == [79]


def test_a_cursor_that_cannot_be_saved_hides_no_fault(kernel, caplog):
    (kernel.root / "state").write_text("in the way")
    kernel.log(xid(79))
    assert numbers(kernel.agent().take_new_faults()) == [79]
    assert "Cannot save" in caplog.text


def test_a_reset_gpu_loses_its_earlier_faults_also_across_a_restart(kernel):
    kernel.log(xid(48), xid(62, bus="5f"))
    agent = kernel.agent()
    agent.clear_after_reset("00000000:5E:00.0")
    assert numbers(agent.events().faults) == numbers(kernel.agent().events().faults) == [62]
    kernel.log(xid(48))
    assert numbers(kernel.agent().take_new_faults()) == [62, 48]


def test_a_reset_does_not_clear_a_fault_that_needs_a_stronger_remedy(kernel):
    kernel.log(xid(48), xid(79), xid(64), xid(54), xid(45))
    agent = kernel.agent()
    agent.clear_after_reset("0000:5e:00")
    assert numbers(agent.events().faults) == [79, 54]


def test_no_flood_pushes_out_the_fault_that_caused_it(kernel):
    kernel.log(xid(79), *(xid(1000 + number) for number in range(MAX_FAULTS)), *[xid(45)] * 500)
    faults = kernel.agent().events().faults
    assert (len(faults), faults[0].xid, faults[-1].xid, faults[-1].times) == (MAX_FAULTS, 79, 45, 500)


def test_only_the_latest_recovery_action_holds(kernel):
    kernel.log(xid(154, text="changed from 0x0 (None) to 0x3 (Drain P2P)"), xid(154, text="from 0x3 to 0x0 (None)"))
    assert [fault.action for fault in kernel.agent().events().faults] == [0]


def test_what_users_wrote_or_named_is_no_fault(kernel):
    kernel.log(xid(79), "watchdog: BUG: soft lockup - CPU#1 stuck", priority=12)
    kernel.log(f"job[9]: segfault at 0 in {xid(79)}", "job[9]: segfault at 0 in I/O error, dev sda")
    events = kernel.agent().events()
    assert events.faults == events.host_errors == ()


def test_binary_bytes_and_a_huge_line_hide_nothing(kernel):
    kernel.device.write_bytes(b"\x00\xff\n" + b"9" * 2**20 + b"\n")
    kernel.log("\xff" * 2**20, xid(48, text="\xfe"))
    assert numbers(kernel.agent().take_new_faults()) == [48]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [job:41]", "soft-lockup"),
        ("INFO: task my job:41 blocked for more than 122 seconds.", "hung-task"),
        ("I/O error, dev nvme0n1, sector 8 op 0x0:(READ)", "io-error"),
        ("blk_update_request: critical medium error, dev sda, sector 8", "io-error"),
        ("Buffer I/O error on dev sda1, logical block 1", "io-error"),
        ("EXT4-fs (sda1): Remounting filesystem read-only", "read-only-fs"),
        ("BTRFS info (device sda1: state E): forced readonly", "read-only-fs"),
        ("I/O error, dev loop7, sector 0", None),
        ("Buffer I/O error on device sr0, logical block 0", None),
    ],
)
def test_other_kernel_problems_are_kept_by_kind(kernel, message, kind):
    kernel.log("filler", message)
    assert kernel.agent().events().host_errors == (((kind, 1.0, message),) if kind else ())


def test_a_flood_of_one_kind_leaves_the_other_kinds(kernel):
    kernel.log("EXT4-fs (sda1): Remounting filesystem read-only", *["I/O error, dev sda, sector 8"] * 500)
    assert [kind for kind, _, _ in kernel.agent().events().host_errors] == ["read-only-fs"] + ["io-error"] * 50


def test_a_new_record_wakes_the_event_loop_and_an_empty_log_does_not_block(kernel):
    kernel.device.unlink()
    os.mkfifo(kernel.device)
    agent = kernel.agent()
    descriptor = agent.fileno()
    with kernel.device.open("wb"):
        assert agent.take_new_faults() == select.select([descriptor], [], [], 0)[0] == []
        kernel.log(xid(79))
        assert select.select([descriptor], [], [], 0)[0] == [descriptor]
        assert numbers(agent.take_new_faults()) == [79]


def test_reading_continues_after_records_were_overwritten(kernel, monkeypatch):
    kernel.log(xid(79))
    agent, read, errors = kernel.agent(), os.read, [BrokenPipeError()]
    descriptor = agent.fileno()

    def overrun(file, size):
        if file == descriptor and errors:
            raise errors.pop()
        return read(file, size)

    monkeypatch.setattr(os, "read", overrun)
    assert numbers(agent.take_new_faults()) == [79]


def test_threads_never_report_a_fault_twice(kernel):
    kernel.log(*(xid(number) for number in range(200)))
    agent = kernel.agent()
    with ThreadPoolExecutor(8) as pool:
        told = [fault for faults in pool.map(lambda _: agent.take_new_faults(), range(8)) for fault in faults]
    assert numbers(told) == list(range(200))


def test_a_log_that_cannot_be_opened_is_unreadable_until_it_can(kernel):
    kernel.device.unlink()
    agent = kernel.agent()
    with pytest.raises(Unreadable, match="No such file"):
        agent.events()
    kernel.log(xid(79))
    assert numbers(agent.take_new_faults()) == [79]
