"""Builds boto3 sessions with the account's credentials."""

import configparser
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import boto3
import botocore.credentials
import botocore.session
from botocore.credentials import CredentialProvider, CredentialResolver, Credentials, ReadOnlyCredentials
from botocore.loaders import Loader, create_loader

from drover.clouds.calls import read_secret
from drover.model.clouds.aws import AwsAccount
from drover.model.clouds.pools import CloudError, CloudErrorKind

# These stop botocore from finding other credentials through the environment or the default files.
_NO_PROFILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


def base_session(account: AwsAccount) -> boto3.Session:
    """Return a session with the account's own identity, before any role is assumed."""
    if account.credentials_file:
        return _session_with(_FileCredentials(account.credentials_file, account.profile or "default"))
    return _session(botocore.session.Session(profile=account.profile or None))


def assumed_role_session(assume: Callable[[], dict[str, Any]]) -> boto3.Session:
    """Return a session that calls `assume` for STS's reply, and again whenever the credentials near expiry."""

    def refresh() -> dict[str, str]:
        granted = assume()["Credentials"]
        return {
            "access_key": granted["AccessKeyId"],
            "secret_key": granted["SecretAccessKey"],
            "token": granted["SessionToken"],
            "expiry_time": granted["Expiration"].isoformat(),
        }

    return _session_with(botocore.credentials.DeferredRefreshableCredentials(refresh, "assume-role"))


def _session_with(credentials: Credentials) -> boto3.Session:
    core = botocore.session.Session(session_vars=_NO_PROFILES)
    core.register_component("credential_provider", CredentialResolver([_FixedProvider(credentials)]))
    return _session(core)


def _session(core: botocore.session.Session) -> boto3.Session:
    logging.getLogger("botocore").setLevel(logging.WARNING)  # Lower levels log requests with their tokens.
    session = boto3.Session(botocore_session=core)
    core.register_component("data_loader", _api_models())
    return session


@cache
def _api_models() -> Loader:
    """Return the loader that all sessions share, because EC2's API model takes a third of a second to read."""
    return create_loader()


class _FixedProvider(CredentialProvider):
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    def load(self) -> Credentials:
        return self._credentials


class _FileCredentials(Credentials):
    """Credentials that are read from their file for each request, so that rotation takes effect."""

    def __init__(self, path: Path, profile: str) -> None:
        super().__init__("", "")
        self._path, self._profile = path, profile

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        profiles = configparser.RawConfigParser()
        try:
            profiles.read_string(read_secret(self._path, "credentials_file"))
        except configparser.Error:  # Its message quotes the line, which may hold a secret.
            raise self._unusable("is not a shared credentials file") from None
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        key, secret, token = (profiles.get(self._profile, name, fallback="") for name in names)
        if not (key and secret):
            raise self._unusable(f"has no keys under [{self._profile}]")
        return ReadOnlyCredentials(key, secret, token or None)

    def _unusable(self, why: str) -> CloudError:
        keys = "aws_access_key_id and aws_secret_access_key"
        way_out = f"Put {keys} under [{self._profile}], or correct `credentials_file` or `profile`."
        return CloudError(CloudErrorKind.NOT_ALLOWED, f"{self._path} {why}.", way_out)
