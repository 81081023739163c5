"""The type of an account on any cloud, and the choice of the account that a manifest or a command means."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from drover.model.clouds.aws import AwsAccount
from drover.model.clouds.azure import AzureAccount
from drover.model.clouds.gcp import GcpAccount
from drover.model.clouds.lambda_cloud import LambdaAccount
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.text import join_some, shorten
from drover.model.common.validation import normalise_name


def _normalise_provider(fields: object) -> object:
    if not isinstance(fields, dict):
        return fields
    named = {key: normalise_name(value) for key, value in fields.items() if normalise_name(key) == "provider"}
    if (provider := next(iter(named.values()), None)) not in set(Cloud):
        raise ValueError(f"needs a `provider`: {', '.join(Cloud)}")
    return {**{key: value for key, value in fields.items() if key not in named}, "provider": provider}


_AnyAccount = AwsAccount | AzureAccount | GcpAccount | LambdaAccount
Account = Annotated[_AnyAccount, Field(discriminator="provider"), BeforeValidator(_normalise_provider)]


def choose_account(accounts: Mapping[str, Account], name: str, cloud: Cloud | None, default: str = "") -> str:
    """Return the named account. With no name, return the default or the only account among those on the cloud."""
    fitting = [key for key, account in accounts.items() if cloud in (None, account.provider)]
    if name in fitting or (not name and (default in fitting or len(fitting) == 1)):
        return name or (default if default in fitting else fitting[0])
    if name in accounts:
        raise DroverError(Code.UNKNOWN_ACCOUNT, f"Account {name} is on {accounts[name].provider}, not on {cloud}.")
    on = f" on {cloud}" if cloud else ""
    if not fitting:
        way_out = "Add one under `accounts` in the file that DROVER_CONFIG names, for the worker too."
        raise DroverError(Code.UNKNOWN_ACCOUNT, f"The settings have no account{on}.", way_out)
    if name:
        way_out = did_you_mean(name, fitting) or f"There are: {join_some(fitting, 10)}."
        raise DroverError(Code.UNKNOWN_ACCOUNT, f"The settings have no account named {shorten(name, 60)}.", way_out)
    raise DroverError(Code.UNKNOWN_ACCOUNT, f"There are several accounts{on}: {join_some(fitting, 10)}.", "Name one.")
