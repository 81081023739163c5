"""Tests cloud accounts in the settings, and the cache of their catalogs."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from drover.clouds import cloud_accounts
from drover.clouds.cloud_accounts import CloudAccounts
from drover.model.clouds.hardware import Catalog
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code, DroverError
from drover.settings import load_settings

ACCOUNTS = """\
cache_dir: ~/cache
accounts:
  east: {provider: aws, region: us-east-1}
  111122223333: {Provider: AWS, region: US-WEST-2, roleArn: a-role}
  rented: {provider: lambda, region: us-east-1, api-key-file: ~/key}
"""


@pytest.fixture
def load(environment, tmp_path):
    def load(content=ACCOUNTS, **variables):
        (tmp_path / "drover.yaml").write_text(content)
        environment(DROVER_CONFIG="~/drover.yaml", **variables)
        return load_settings()

    return load


def test_accounts_are_read_however_they_are_spelt(load, tmp_path):
    _, west, rented = load().accounts.values()
    assert (west.provider, west.region, west.role_arn) == ("aws", "us-west-2", "a-role")
    assert rented.api_key_file == tmp_path / "key"


def test_an_account_is_chosen_by_its_name_its_cloud_or_the_default(load):
    clouds = CloudAccounts(load(ACCOUNTS + "default_account: east"))
    asked = [("111122223333", None), ("", Cloud.LAMBDA), ("", Cloud.AWS), ("", None)]
    assert [clouds.choose_account(*arguments).name for arguments in asked] == ["111122223333", "rented", "east", "east"]


@pytest.mark.parametrize(
    ("name", "cloud", "said"),
    [
        ("", Cloud.AWS, "There are several accounts on aws: east, 111122223333."),
        ("", Cloud.GCP, "The settings have no account on gcp."),
        ("eats", None, "Did you mean east?"),
        ("east", Cloud.GCP, "Account east is on aws, not on gcp."),
    ],
)
def test_an_account_is_never_guessed(load, name, cloud, said):
    with pytest.raises(DroverError) as raised:
        CloudAccounts(load()).choose_account(name, cloud)
    assert (raised.value.code, said in str(raised.value)) == (Code.UNKNOWN_ACCOUNT, True)


def test_the_default_account_must_exist(load):
    with pytest.raises(DroverError, match=r"`default_account`: there is no account named eats\. Did you mean east\?"):
        load(ACCOUNTS + "default_account: eats")


@pytest.mark.parametrize(
    ("accounts", "said"),
    [
        ("{a: {region: r, key: hunter2}}", "`accounts.a`: needs a `provider`: aws, azure, gcp, lambda."),
        ("{a: {provider: gcp, region: r, key: hunter2}}", "`accounts.a.project` is missing."),
        ("{a: {provider: lambda, region: r, api_key: hunter2}}", "`accounts.a.api_key`. Did you mean api_key_env?"),
        ("{a: {provider: lambda, region: r, api_key_env: hunter2.x}}", "`accounts.a.api_key_env`: must"),
        ("{a: {provider: aws, region: r, endpoint: 'https://u:hunter2@localhost'}}", "`accounts.a.endpoint`: must"),
        ("{a: {provider: aws, region: r, endpoint: 'https://u:hunter2\uff03@localhost'}}", "`accounts.a.endpoint`"),
        ("{a: {provider: aws, region: r, profile: {key: hunter2}}}", "`accounts.a.profile`: should be a valid string."),
        ("{a: {provider: gcp, region: r, project: p, credentials_file: {key: hunter2}}}", "`accounts.a.credentials_f"),
        ("""{a: {provider: gcp, region: r, project: p, credentials_file: '{"key": "hunter2"}'}}""", "a file's path"),
        ("{a: hunter2}", "`accounts.a`: must be a YAML mapping of `name: value` fields."),
        ("[{key: hunter2}]", "`accounts`: must be a YAML mapping of `name: value` fields."),
    ],
)
def test_an_error_in_an_account_names_the_field_and_repeats_no_secret(load, accounts, said):
    with pytest.raises(DroverError) as raised:
        load(f"accounts: {accounts}")
    assert said in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def cloud(monkeypatch):
    """Fake every provider. The fake records the requested regions, and raises its `error` if one is set."""

    def catalog(region):
        cloud.asked.append(region)
        if cloud.error:
            raise cloud.error
        return Catalog(provider=Cloud.AWS, region=region, read_at=datetime.now(UTC) - cloud.age, machine_types=[])

    cloud = SimpleNamespace(asked=[], error=None, age=timedelta(0), catalog=catalog)
    monkeypatch.setattr(cloud_accounts, "provider_for", lambda _: cloud)
    return cloud


async def test_a_catalog_is_kept_for_each_account_and_region(load, cloud):
    for name, region in [("east", "a"), ("east", "b"), ("111122223333", "a")] * 2:
        assert (await CloudAccounts(load()).choose_account(name).catalog(region)).region == region
    assert cloud.asked == ["a", "b", "a"]


@pytest.mark.parametrize("hours", [7, -1])
async def test_a_catalog_that_is_old_or_from_the_future_is_read_again(load, cloud, hours):
    account, cloud.age = CloudAccounts(load()).choose_account("east"), timedelta(hours=hours)
    await account.catalog("a")
    await account.catalog("a")
    assert cloud.asked == ["a", "a"]


async def test_a_stale_catalog_is_used_for_an_unreachable_cloud_but_not_for_one_that_refuses(load, cloud):
    account = CloudAccounts(load()).choose_account("east")
    await account.catalog("a")
    cloud.error = CloudError(CloudErrorKind.RETRY, "No answer.")
    [note] = (await account.catalog("a", timedelta(0))).notes
    assert (note.startswith("This catalog is from 20"), note.endswith("No answer.")) == (True, True)
    cloud.error = CloudError(CloudErrorKind.NOT_ALLOWED, "Denied.")
    with pytest.raises(CloudError, match="Denied"):
        await account.catalog("a", timedelta(0))


async def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_a_call(load, cloud, tmp_path):
    account = CloudAccounts(load()).choose_account("east")
    await account.catalog("a")
    [file] = (tmp_path / "cache" / "catalogs").iterdir()
    file.write_bytes(b'{"provider": "\xff')
    await account.catalog("a")
    file.unlink()
    file.mkdir()
    await account.catalog("a")
    assert (cloud.asked, list(file.parent.iterdir())) == (["a"] * 3, [file])
