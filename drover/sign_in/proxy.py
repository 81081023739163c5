"""Reads the user from a sign-in proxy's headers. Anyone can send headers, so they count only with its secret."""

import hmac
from collections.abc import Callable

from drover.model.common.errors import Code, DroverError
from drover.model.settings.server import SignInProxy
from drover.model.settings.users import MIN_SECRET_LENGTH, Person, Role, is_valid_secret, is_valid_user_name

SECRET_HEADER = "X-Drover-Proxy-Secret"


def read_proxy_secret(proxy: SignInProxy) -> str:
    """Read the secret. It is read at each use, so that a rotated file takes effect."""
    setting, way_out = "`server.sign_in.proxy.secret_file`", "Put a secret there, such as from `openssl rand -hex 32`."
    try:
        with proxy.secret_file.open(encoding="utf-8-sig", errors="replace") as file:
            secret = file.read(2000).strip()
    except OSError as error:
        raise DroverError(Code.BAD_SETTINGS, f"{setting} cannot be read: {error.strerror}.", way_out) from None
    if not is_valid_secret(secret):
        cause = f"{setting} is not one line of {MIN_SECRET_LENGTH} or more characters."
        raise DroverError(Code.BAD_SETTINGS, cause, way_out)
    return secret


def person_from_proxy(proxy: SignInProxy, header: Callable[[str], list[str]]) -> Person | None:
    """Return the user, or None unless the request came through the proxy and the proxy names someone."""
    if not (given := header(SECRET_HEADER)):
        return None
    if len(given) > 1 or not hmac.compare_digest(given[0].encode(errors="replace"), read_proxy_secret(proxy).encode()):
        raise DroverError(Code.NOT_SIGNED_IN, "The proxy's secret is wrong.", f"Check its {SECRET_HEADER} header.")
    names, groups = header(proxy.user_header), header(proxy.groups_header) if proxy.groups_header else []
    if not any(names):
        return None
    # If a proxy appends its header to the client's instead of replacing it, anyone could claim any name.
    if len(names) > 1 or not is_valid_user_name(names[0]):
        cause = f"The proxy's {proxy.user_header} header is not one name."
        raise DroverError(Code.NOT_SIGNED_IN, cause, "Have the proxy replace that header.")
    name, member_of = names[0].strip(), {group.strip() for line in groups for group in line.split(",")}
    if name.lower() in map(str.lower, proxy.operators) or member_of & set(proxy.operator_groups):
        return Person(name=name, role=Role.OPERATOR, proof="proxy")
    if proxy.viewer_groups and not member_of & set(proxy.viewer_groups):
        raise DroverError(Code.NOT_PERMITTED, f"{name} is in no group that may use Drover.", "Ask whoever runs it.")
    return Person(name=name, role=Role.VIEWER, proof="proxy")
