"""Finds what Lambda would reject in a launch, or what would keep the instance from joining the cluster."""

import re

from drover.clouds.lambda_cloud import launch
from drover.clouds.lambda_cloud.api import Api
from drover.clouds.lambda_cloud.pools import GROUP_TAG, NODE_TAG
from drover.clouds.lambda_cloud.startup import StartupScript
from drover.clouds.validation import Blockers, missing, refused
from drover.model.clouds.lambda_cloud import LambdaAccount
from drover.model.clouds.pools import CloudError, PoolSpec
from drover.model.common.text import join_some, shorten
from drover.model.drain.plan import Blocker

_TAG_KEY = re.compile(r"[a-z][a-z0-9:-]{1,54}")
_MAX_TAG_VALUE_LENGTH = 128


def validate_pool(api: Api, wanted: PoolSpec) -> list[Blocker]:
    options, region = wanted.spec.lambda_, wanted.region
    found = [*_tags(wanted), *_startup(api.account, wanted), *_ssh_key(api, wanted), *_image(api, wanted)]
    found += _in_region(api, region, "lambda.fileSystems", options.file_systems, "file-systems", "name")
    found += _in_region(api, region, "lambda.firewallRulesets", options.firewall_rulesets, "firewall-rulesets", "id")
    return found


def _one_of(names: set[str]) -> str:
    return f"Name one of these: {join_some(sorted(names), 12)}." if names else "Make one in Lambda's console."


def _tags(wanted: PoolSpec) -> Blockers:
    for key, value in wanted.spec.tags.items():
        shown = repr(shorten(key, 60))
        if not _TAG_KEY.fullmatch(key):
            rule = "Use 2 to 55 lowercase letters, digits, hyphens and colons, with a letter first."
            yield refused(f"`tags`: Lambda does not take the key {shown}.", rule)
        elif key in (GROUP_TAG, NODE_TAG) or key.startswith("lambda-ai-"):
            yield refused(f"`tags`: the key {shown} is reserved.", "Choose another key.")
        if len(value) > _MAX_TAG_VALUE_LENGTH:
            yield refused(f"`tags`: the value of {shown} is over {_MAX_TAG_VALUE_LENGTH} characters.", "Shorten it.")


def _startup(account: LambdaAccount, wanted: PoolSpec) -> Blockers:
    if not wanted.spec.driver.version.isprintable():
        yield refused("`driver.version` holds a control character.", "Write it on one line, such as 580.")
    try:
        StartupScript(account.startup_script).user_data(launch.node_variables(wanted, wanted.name, ""))
    except CloudError as error:
        blocker = refused if account.startup_script else missing
        yield blocker(error.cause, error.way_out)


def _ssh_key(api: Api, wanted: PoolSpec) -> Blockers:
    known = {entry["name"] for entry in api.list_all("ssh-keys", "list the SSH keys")}
    if not (name := launch.ssh_key_name(api, wanted)):
        cause = "Lambda needs an SSH key, and neither `lambda.sshKey` nor the account's `ssh_key` names one."
        yield missing(cause, _one_of(known))
    elif name not in known:
        field = "`lambda.sshKey`" if wanted.spec.lambda_.ssh_key else "The account's `ssh_key`"
        yield refused(f"{field}: Lambda has no SSH key {name}.", _one_of(known))


def _image(api: Api, wanted: PoolSpec) -> Blockers:
    field, chosen = launch.image_selector(wanted)
    images = [image for image in api.list_all("images", "list the images") if image["region"]["name"] == wanted.region]
    for architecture in sorted({machine_type.architecture for machine_type in wanted.machine_types}) or [""]:
        fitting = [image for image in images if architecture in ("", image["architecture"].replace("x86_64", "amd64"))]
        if not any(image[field] == chosen for image in fitting):
            families = {entry["family"] for entry in fitting}
            what = f"{architecture} image".strip()
            cause = f"`image`: Lambda has no {what} {shorten(chosen, 60)} in {wanted.region}."
            way_out = _one_of(families) if families else "Choose another region or machine type."
            yield refused(cause, way_out) if wanted.spec.image else missing(cause, way_out)


def _in_region(api: Api, region: str, field: str, named: list[str], path: str, by: str) -> Blockers:
    if not named:
        return
    what = path.replace("-", " ")
    in_region = {entry[by] for entry in api.list_all(path, f"list the {what}") if entry["region"]["name"] == region}
    for name in named:
        if name not in in_region:
            yield refused(f"`{field}`: {name} is not among the account's {what} in {region}.", _one_of(in_region))
