import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from drover.health.kernel.classification import classify_fault
from drover.health.kernel.parsing import KernelLogParser, normalise_pci_address
from drover.health.kernel.saved_log import faults_in_file
from drover.model.common.errors import Code, DroverError
from drover.model.health.rules import HealthThresholds
from drover.model.health.xids import class_of_xid

REAL_LINES = Path(os.environ.get("SHARED_DATA") or Path(__file__).parents[3] / "../shared/data") / "xid-lines.jsonl"
XID = "NVRM: Xid (PCI:0000:5e:00): "
SXID = "nvidia-nvswitch2: SXid (PCI:0000:d4:00.0): "
PREFIXES = [
    "",
    "[   77.000001] ",
    "[   77.000001] [  T812] ",
    "<3>[   77.000001] ",
    "[Tue Feb  3 01:02:03 2026] ",
    "kern  :err   : 2026-02-03T01:02:03,000001+01:00 ",
    "févr. 03 01:02:03 box kernel: [77.000001] ",
    "3,901,77000001,-,caller=T812;",
]
PROCESS_NAMES = st.text(st.characters(exclude_characters="\n", codec="utf-8"), max_size=15) | st.sampled_from(
    ["Fatal", "a, Fatal XC0", ", Nonfatal", "x, to 0x2 ", "): 79, ", "NVRM: Xid (", "fallen off the "]
)


def faults(content, **limits):
    with pytest.MonkeyPatch.context() as patch:
        data = content.encode() if isinstance(content, str) else content
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        return list(faults_in_file(None, HealthThresholds.model_validate(limits)))


def classes(content, **limits):
    return [fault["class"] for fault in faults(content, **limits)]


@pytest.mark.skipif(not REAL_LINES.exists(), reason="The collection of real lines is not here")
def test_real_lines_are_parsed_correctly_alone_and_as_one_log():
    samples = [json.loads(line) for line in REAL_LINES.read_text().splitlines()]
    labels = [{key: sample[key] for key in ("xid", "sxid", "pci", "class")} for sample in samples]
    for sample, label in zip(samples, labels, strict=True):
        assert faults(sample["line"]) == ([] if label["class"] == "none" else [label | {"line": 1}]), sample["line"]
    together = faults("\n".join(sample["line"] for sample in samples))
    assert [fault | {"line": 0} for fault in together] == [
        expected | {"line": 0} for expected in labels if expected["pci"]
    ]


@given(
    prefix=st.sampled_from(PREFIXES),
    address=st.tuples(st.integers(0, 0x1FFFF), st.integers(0, 255), st.integers(0, 31)),
    form=st.sampled_from(["PCI:{}", "{}", "PCI:{} GPU-I:03", "PCI:{} GPU-I:3 GPU-CI:1"]),
    upper=st.booleans(),
    xid=st.integers(0, 300),
    text=st.just("") | st.text(st.characters(exclude_characters="\n", codec="utf-8")).map(", {}".format),
)
def test_any_xid_is_found_behind_any_prefix(prefix, address, form, upper, xid, text):
    pci = "{:04x}:{:02x}:{:02x}".format(*address)
    (fault,) = faults(f"{prefix}NVRM: Xid ({form.format(pci.upper() if upper else pci)}): {xid}{text}")
    assert (fault["xid"], fault["sxid"], fault["pci"]) == (xid, None, pci)


@given(name=PROCESS_NAMES)
@example(name="\r")
@pytest.mark.parametrize(
    ("xid", "text", "expected"),
    [
        (31, "Ch 00000002", "application"),
        (146, "TLW_RX Nonfatal XC0 i0 Link 02", "info"),
        (146, "TLW_RX Fatal XC0 i0 Link 02", "reset"),
        (154, "GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)", "info"),
    ],
)
def test_a_process_cannot_change_the_class_by_its_name(name, xid, text, expected):
    assert classes(f"{XID}{xid}, pid=7, name={name}, {text}") == [expected]


@given(
    st.lists(st.binary() | st.sampled_from([b"NVRM: ", b"Xid (", b"SXid (PCI:", b"0000:01:00", b"): ", b"9" * 5000]))
)
def test_no_bytes_crash_the_parser_or_hide_the_next_line(pieces):
    assert faults(b"start\n" + b"".join(pieces) + f"\n{XID}79".encode())[-1]["class"] == "reboot"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_is_read_as_any_system_saved_it(tmp_path, encoding, mark):
    path = tmp_path / "dmesg.txt"
    path.write_bytes(f"{mark}{XID}48\r\n{'x' * 2**20}\r\n{XID}13, {'y' * 2**20}\r\n".encode(encoding))
    assert list(faults_in_file(path, HealthThresholds())) == [
        {"line": 1, "xid": 48, "sxid": None, "pci": "0000:5e:00", "class": "reset"},
        {"line": 3, "xid": 13, "sxid": None, "pci": "0000:5e:00", "class": "application"},
    ]


@pytest.mark.parametrize("between", ["\\x0a", "#012", " ", "\n", "\r\n     ", "\nusb 1-1: reset\nbox kernel: "])
def test_the_message_of_three_lines_is_one_fault(between):
    lines = [
        "NVRM: The NVIDIA GPU 0000:5e:00.0",
        "NVRM: (PCI ID: 10de:2330) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    ]
    assert faults("first\n" + between.join(lines)) == [
        {"line": 2, "xid": None, "sxid": None, "pci": "0000:5e:00", "class": "reboot"}
    ]


@pytest.mark.parametrize(
    "text",
    [
        "r8169 0000:02:00.0 eth0: RTL8168h/8111h, XID 541, IRQ 130",
        "NVRM: The NVIDIA probe routine was not called for 1 device(s).",
        "NVRM: The NVIDIA GPU 0000:5e:00.0 (PCI ID: 10de:2330)\nNVRM: installed in this system is not supported by",
        "NVRM: fallen off the bus and is not responding to commands.",
        "myjob: the GPU has fallen off the bus",
        f"12,5,1000,-;{XID}79",
        f"<12>[ 1.0] {XID}79",
        f"user  :warn  : [ 1.0] {XID}79",
    ],
)
def test_similar_looking_lines_and_lines_from_user_space_are_not_faults(text):
    assert faults(f"[ 0.0] Linux version 6.8.0\n{text}") == []


def test_xid_154_is_classified_by_its_new_recovery_action():
    log = "\n".join(f"{XID}154, GPU recovery action changed from 0x1 (Old) to {code:#x} (New)" for code in range(9))
    assert classes(log) == ["info", "reset", "reboot", "reset", "reset", "info", "reboot", "reboot", "info"]


def test_an_unlisted_sxid_and_its_following_lines_are_classified_by_the_logged_severity():
    texts = "Fatal, Link 2", "Severity 1 Engine", "Data {0x0}", "Non-fatal, Fatal link", "Data {0x0}"
    assert classes("\n".join(f"{SXID}10099, {text}" for text in texts)) == ["reboot"] * 3 + ["info"] * 2


def test_settings_override_both_the_xid_and_sxid_tables():
    log = f"{XID}63\n{XID}48\n{SXID}12028, Non-fatal\nNVRM: GPU 0000:5e:00.0: GPU has fallen off the bus."
    assert classes(log) == ["info", "reset", "info", "reboot"]
    laid_over = classes(log, xids={63: "reset", 79: "hardware"}, sxids={12028: "reboot"})
    assert laid_over == ["reset", "reset", "reboot", "hardware"]


def test_a_range_in_the_table_includes_both_ends():
    found = [
        classify_fault(KernelLogParser().parse_line(f"{XID}{xid}", 1), HealthThresholds())
        for xid in (125, 126, 135, 136)
    ]
    assert found == ["info", "application", "application", "reset"]


@pytest.mark.parametrize(
    ("xids", "expected"),
    [
        ([47, 65, 73, 142], "application"),
        ([162, 163, 164, 165, 171, 172, 174, 176], "info"),
        ([169, 175], "reset"),
        ([167, 173], "reboot"),
    ],
)
def test_xids_with_no_action_in_the_catalog_are_classified_from_the_driver_source(xids, expected):
    assert [class_of_xid(xid, HealthThresholds()) for xid in xids] == [expected] * len(xids)


@pytest.mark.parametrize("instance", ["", "GPU3 "])
@pytest.mark.parametrize(
    "message",
    [
        "knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!",
        "knvlinkDiscoverPostRxDetLinks_GH100: Getting peer1's postRxDetLinkMask failed!",
        "knvlinkSetDegradedMode_IMPL: GPU3 marked Degraded. Error originated on linkId 4!",
        "knvlinkAbortUncontainedErrorRecovery_WORKITEM: Failed to recover from uncontained NVLINK error. Triggering",
    ],
)
def test_a_failure_of_nvlink_needs_no_xid(instance, message):
    assert faults(f"[5.0] NVRM: {instance}{message}") == [
        {"line": 1, "xid": None, "sxid": None, "pci": None, "class": "reboot"}
    ]


@pytest.mark.parametrize(
    ("message", "pci"),
    [
        ("GPU 0000:5e:00.0: RmInitAdapter failed! (0x22:0x56:762)", "0000:5e:00"),
        ("RmInitAdapter failed! (0x26:0xffff:1113)", None),
        ("The NVIDIA probe routine failed for 1 device(s).", None),
    ],
)
def test_a_gpu_that_the_driver_could_not_start_is_a_fault(message, pci):
    assert faults(f"[5.0] NVRM: {message}") == [{"line": 1, "xid": None, "sxid": None, "pci": pci, "class": "reboot"}]


def test_nvml_and_the_kernel_name_an_address_alike():
    assert (
        normalise_pci_address("00000000:3B:00.0")
        == normalise_pci_address("0000:3b:00")
        == normalise_pci_address("003b:00")
        == "0000:3b:00"
    )


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_file_that_cannot_be_read_is_bad_input(tmp_path, name):
    with pytest.raises(DroverError) as refusal:
        list(faults_in_file(tmp_path / name, HealthThresholds()))
    assert refusal.value.code is Code.BAD_INPUT
