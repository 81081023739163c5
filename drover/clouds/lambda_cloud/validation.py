"""All that a launch would be refused for, or that would keep its machine from joining."""

import re
from collections.abc import Iterator

from drover.clouds.lambda_cloud import launch
from drover.clouds.lambda_cloud.api import Api
from drover.clouds.lambda_cloud.pools import GROUP_TAG, NODE_TAG
from drover.clouds.lambda_cloud.startup import StartupScript
from drover.model.clouds.lambda_cloud import LambdaAccount
from drover.model.clouds.pools import CloudError, PoolSpec
from drover.model.common.errors import Code
from drover.model.common.text import join_some, printable, shorten
from drover.model.drain.plan import Blocker

_TAG_KEY = re.compile(r"[a-z][a-z0-9:-]{1,54}")
_LONGEST_TAG_VALUE = 128


def validate_pool(api: Api, account: LambdaAccount, wanted: PoolSpec) -> list[Blocker]:
    options = wanted.spec.lambda_
    return [
        *_tags(wanted),
        *_startup(account, wanted),
        *_ssh_key(api, account, wanted),
        *_image(api, wanted),
        *_in_region(api, wanted.region, "lambda.fileSystems", options.file_systems, "file-systems", "name"),
        *_in_region(
            api, wanted.region, "lambda.firewallRulesets", options.firewall_rulesets, "firewall-rulesets", "id"
        ),
    ]


def _refused(cause: str, way_out: str, code: Code = Code.FIELD_NOT_ACCEPTED) -> Blocker:
    return Blocker(code=code, cause=printable(cause), way_out=printable(way_out))


def _one_of(names: set[str]) -> str:
    return f"Name one of these: {join_some(sorted(names), 12)}." if names else "Make one in Lambda's console."


def _tags(wanted: PoolSpec) -> Iterator[Blocker]:
    for key, value in wanted.spec.tags.items():
        shown = repr(shorten(key, 60))
        if not _TAG_KEY.fullmatch(key):
            rule = "Use 2 to 55 lowercase letters, digits, hyphens and colons, with a letter first."
            yield _refused(f"`tags`: Lambda does not take the key {shown}.", rule)
        elif key in (GROUP_TAG, NODE_TAG) or key.startswith("lambda-ai-"):
            yield _refused(f"`tags`: the key {shown} is reserved.", "Choose another.")
        if len(value) > _LONGEST_TAG_VALUE:
            yield _refused(f"`tags`: the value of {shown} is over {_LONGEST_TAG_VALUE} characters.", "Shorten it.")


def _startup(account: LambdaAccount, wanted: PoolSpec) -> Iterator[Blocker]:
    if not wanted.spec.driver.version.isprintable():
        yield _refused("`driver.version` holds a control character.", "Write it on one line, such as 580.")
    try:
        StartupScript(account.startup_script).user_data(launch.node_variables(wanted, wanted.name, ""))
    except CloudError as error:
        code = Code.FIELD_NOT_ACCEPTED if account.startup_script else Code.FIELD_MISSING
        yield _refused(error.cause, error.way_out, code)


def _ssh_key(api: Api, account: LambdaAccount, wanted: PoolSpec) -> Iterator[Blocker]:
    known = {each["name"] for each in api.list_all("ssh-keys", "list the SSH keys")}
    if not (name := launch.ssh_key_name(account, wanted)):
        cause = "Lambda needs an SSH key, and neither `lambda.sshKey` nor the account's `ssh_key` names one."
        yield _refused(cause, _one_of(known), Code.FIELD_MISSING)
    elif name not in known:
        field = "`lambda.sshKey`" if wanted.spec.lambda_.ssh_key else "The account's `ssh_key`"
        yield _refused(f"{field}: Lambda has no SSH key {name}.", _one_of(known))


def _image(api: Api, wanted: PoolSpec) -> Iterator[Blocker]:
    field, chosen = launch.image_selector(wanted)
    here = [each for each in api.list_all("images", "list the images") if each["region"]["name"] == wanted.region]
    for architecture in sorted({each.architecture for each in wanted.machine_types}) or [""]:
        fitting = [each for each in here if architecture in ("", each["architecture"].replace("x86_64", "amd64"))]
        if not any(each[field] == chosen for each in fitting):
            families = {each["family"] for each in fitting}
            what = f"{architecture} image".strip()
            cause = f"`image`: Lambda has no {what} {shorten(chosen, 60)} in {wanted.region}."
            way_out = _one_of(families) if families else "Choose another region or machine type."
            yield _refused(cause, way_out, Code.FIELD_NOT_ACCEPTED if wanted.spec.image else Code.FIELD_MISSING)


def _in_region(api: Api, region: str, field: str, named: list[str], path: str, by: str) -> Iterator[Blocker]:
    if not named:
        return
    what = path.replace("-", " ")
    here = {each[by] for each in api.list_all(path, f"list the {what}") if each["region"]["name"] == region}
    for name in named:
        if name not in here:
            yield _refused(f"`{field}`: {name} is not among the account's {what} in {region}.", _one_of(here))
