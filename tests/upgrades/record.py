"""Records a release from a lab: `make record RELEASE=1.2.0`. See docs/project/compatibility.md."""

import argparse
import asyncio
import json
import os
import re
import socket
import sys
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from drover.lab.clouds.fake_api import SECRET
from drover.lab.runtime.running import LabOptions, running_lab
from tests.support.fleet import POD_START, LabFleet
from tests.support.shared_lab import SharedLab
from tests.upgrades.files import written_files
from tests.upgrades.names import derived_names
from tests.upgrades.saved import FORMATS, RELEASES, ROOT, SUFFIX, write
from tests.upgrades.scenes import SCENES
from tests.upgrades.surface import current_surface
from tests.upgrades.taking import Take

_SHORT_RUNS = "limit.historyCount.suggestContinueAsNew=40"
_SCENE_SECONDS = 240


def leaks(text):
    """Return any paths, host name or secret of this machine that the text reveals."""
    paths = {str(ROOT), sys.prefix, str(Path.home()), gettempdir()} - {"/"}
    found = [path for path in sorted(paths) if re.search(rf"(?<![\w/]){re.escape(path)}/", text)]
    return found + [text_part for text_part in (f"@{socket.gethostname()}", SECRET) if text_part in text]


def _save(path, content, scratch):
    text = json.dumps(content).replace(str(scratch), "/lab")
    if found := leaks(text):
        raise SystemExit(f"{path.name} was not saved: it has {', '.join(found)} in it.")
    write(path, json.loads(text))


async def _record_scene(bench, name, scratch):
    async with LabFleet.on(bench, scratch) as fleet, asyncio.timeout(_SCENE_SECONDS):
        take = Take(fleet)
        await SCENES[name](fleet, take)
        await fleet.verify(test_passed=True)
        return await take.content()


async def record(folder, names, attempts, scratch):
    """Record the named parts, and return the scenes that failed."""
    if FORMATS in names:
        formats = {"surface": current_surface(), "names": derived_names(), "files": written_files()}
        _save(folder / f"{FORMATS}{SUFFIX}", formats, scratch)
    if not (waiting := [name for name in names if name != FORMATS]):
        return []
    options = LabOptions(pod_start=POD_START, worker=False, temporal_config=(_SHORT_RUNS,))
    async with running_lab(scratch, options) as lab, SharedLab.on(lab) as bench:
        for name in waiting * attempts:
            if name in waiting:
                began = time.monotonic()
                try:
                    content = await _record_scene(bench, name, scratch)
                except (Exception, BaseExceptionGroup):
                    print(f"{name} failed:\n{traceback.format_exc(limit=-12)}", file=sys.stderr, flush=True)
                    continue
                _save(folder / f"{name}{SUFFIX}", content, scratch)
                waiting.remove(name)
                counts = f"{len(content['runs'])} histories, {len(content['objects'])} objects"
                print(f"{name}: {counts}, {time.monotonic() - began:.0f} s", flush=True)
    return waiting


def main(arguments=None):
    parts = [FORMATS, *SCENES]
    parser = argparse.ArgumentParser(prog="make record", description=__doc__)
    parser.add_argument("release", help="such as 1.2.0")
    parser.add_argument("--overwrite", action="store_true", help="for a release that has not been published")
    parser.add_argument("--resume", action="store_true", help="record only the parts that are missing")
    parser.add_argument("--only", nargs="+", choices=parts, metavar="PART", help=f"of: {', '.join(parts)}")
    parser.add_argument("--attempts", type=int, default=3, help="how many times to try each scene")
    args = parser.parse_args(arguments)
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+([-.a-z0-9]{1,30})?", args.release):
        parser.error(f"{args.release[:60]!r} is not a release number. Give one as in `make record RELEASE=1.2.0`.")
    folder = RELEASES / args.release
    paths = {name: folder / f"{name}{SUFFIX}" for name in args.only or parts}
    if not (args.overwrite or args.resume) and any(path.exists() for path in paths.values()):
        parser.error(f"{args.release} is recorded already. If it has not been published, add ARGS=--overwrite.")
    if args.overwrite:  # Delete all parts first, so that an interrupted and resumed recording has no stale part.
        for path in paths.values() if args.only else list(folder.glob(f"*{SUFFIX}")):
            path.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    for name in [name for name in os.environ if name.startswith("DROVER_") and name != "DROVER_SERVERS_DIR"]:
        del os.environ[name]
    os.environ |= {"GOMAXPROCS": "1", "GOGC": "400"}
    with TemporaryDirectory() as scratch:
        missing = [name for name, path in paths.items() if not path.exists()]
        if failed := asyncio.run(record(folder, missing, args.attempts, Path(scratch))):
            raise SystemExit(f"Not recorded: {', '.join(failed)}. ARGS=--resume tries only those again.")


if __name__ == "__main__":
    main()
