"""Tests the parts of the lab's real nodes that need no root: the requirements on the host and on image archives."""

import json
import os
import sys

import pytest

from drover.lab.real import archives, cgroups, images, prerequisites
from drover.model.common.errors import DroverError

NAME = "example.com/app:1"


def oci_index(annotations):
    return images.tar_of({"./index.json": json.dumps({"manifests": [{"annotations": annotations}]}).encode()})


@pytest.mark.parametrize(
    "content",
    [
        images.archive_of({NAME: ({}, [])}),
        oci_index({"org.opencontainers.image.ref.name": NAME}),
        oci_index({"org.opencontainers.image.ref.name": "1", "io.containerd.image.name": NAME}),
    ],
    ids=["docker", "buildah", "containerd"],
)
def test_an_archive_is_copied_and_its_images_are_named(tmp_path, content):
    (tmp_path / "given").write_bytes(content)
    assert archives.copy_image_archive(tmp_path / "given", tmp_path / "copy") == [NAME]
    assert (tmp_path / "copy").read_bytes() == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"text", "not an OCI or Docker image archive"),
        (images.tar_of({"etc/passwd": b""}), "not an OCI or Docker image archive"),
        (images.tar_of({"manifest.json": b"[7]"}), "not an OCI or Docker image archive"),
        (oci_index({"org.opencontainers.image.ref.name": "latest"}), "has a name"),
    ],
    ids=["absent", "not a tar", "a root file system", "a bad manifest", "only a tag"],
)
def test_a_bad_archive_is_refused_with_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "given").write_bytes(content)
    with pytest.raises(DroverError, match=cause):
        archives.copy_image_archive(tmp_path / "given", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="real nodes need Linux before they need programs")
def test_missing_programs_are_named_by_their_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(prerequisites, "PATH", str(tmp_path))
    with pytest.raises(DroverError, match=r"apt-get install containerd runc iproute2 .* busybox-static libc6-dev"):
        prerequisites.require_host()


@pytest.fixture
def host_cgroups(tmp_path, monkeypatch):
    def lay_out(own, files):
        monkeypatch.setattr(cgroups, "MOUNT_POINT", tmp_path)
        monkeypatch.setattr(cgroups, "OWN_CGROUPS", tmp_path / "own")
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return {controllers: str(path.relative_to(tmp_path)) for controllers, path in cgroups.parents().items()}

    return lay_out


@pytest.mark.parametrize(
    ("of_root", "of_slice", "expected"),
    [
        ("cpu io memory pids", "cpu memory pids", {"": "user.slice"}),
        ("cpu io memory pids", "memory pids", {"": "."}),
        ("memory pids", "memory pids", {}),
    ],
)
def test_under_cgroup_v2_a_lab_uses_the_nearest_cgroup_that_delegates_the_needed_controllers(
    host_cgroups, of_root, of_slice, expected
):
    files = {
        "cgroup.controllers": "",
        "cgroup.subtree_control": of_root,
        "user.slice/cgroup.subtree_control": of_slice,
        "user.slice/session-1.scope/cgroup.subtree_control": "",
    }
    assert host_cgroups("0::/user.slice/session-1.scope\n", files) == expected


def test_under_cgroup_v1_a_lab_nests_below_its_own_cgroups_and_keeps_controllers_together(host_cgroups):
    own = "4:name=systemd:/user.slice\n3:cpu,cpuacct:/\n2:memory:/user.slice\n1:pids:/docker/1f\n0::/\n"
    files = {f"{folder}/tasks": "" for folder in ("systemd", "cpu", "memory/user.slice", "pids")}
    assert host_cgroups(own, files) == {"cpu,cpuacct": "cpu", "memory": "memory/user.slice", "pids": "pids"}
