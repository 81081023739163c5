from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from typer.testing import CliRunner

from drover.lab.runtime.sign_in import write_tokens
from drover.model.common.errors import DroverError
from drover.model.settings.server import ServerSettings, SignInProxy
from drover.model.settings.users import Role
from drover.sign_in.proxy import SECRET_HEADER, person_from_proxy
from drover.sign_in.sessions import new_session_cookie, verify_session_cookie
from drover.sign_in.tokens import TokenStore, UserToken, read_tokens
from starters.cli import app

SECRET, OTHER = "s3cr3t" * 6, "0123456789" * 4
ALICE = UserToken("alice@example.com", Role.OPERATOR, SECRET)
HOUR = timedelta(hours=1)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "tokens.yaml"
    write_tokens(path, ALICE, UserToken("bob", Role.VIEWER, OTHER))
    return TokenStore(path)


def test_what_the_command_prints_can_be_appended_to_the_file(tmp_path):
    names = ["alice@example.com", "no", "true", "007", "12", "a: b # c", "Zoë", "x" * 120]
    lines = [CliRunner().invoke(app, ["token", name, "--role", "Operator"]).output for name in names]
    (tmp_path / "tokens").write_text("".join(lines))
    found = read_tokens(tmp_path / "tokens")
    assert [(token.name, token.role) for token in found] == [(name, Role.OPERATOR) for name in names]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_reads_as_people_save_it(tmp_path, encoding):
    text = f"---\r\n# us\r\nalice@example.com:\r\n  Role: Operator\r\n  TOKEN: '{SECRET} '\r\n---\r\n---\r\n"
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    assert read_tokens(tmp_path / "tokens") == [ALICE]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SECRET, "does not hold `name: ...` entries"),
        (f"{SECRET}: alice", "number 1, that does not have just `role` and `token`"),
        (f"a: {{role: viewer, {SECRET}}}", "does not have just"),
        (f"a: {{role: {SECRET}, token: viewer}}", "neither viewer nor operator"),
        ("a: {role: viewer, token: short}", "not 32 or more"),
        (f"a: {{role: viewer, token: {SECRET}}}\nb: {{role: operator, token: {SECRET}}}", "number 2, with the name or"),
        (f"a: {{role: viewer, token: {SECRET}}}\n---\na: {{role: viewer, token: {OTHER}}}", "of an earlier one"),
        (f"{SECRET}: 1\n{SECRET}: 2", "names each token once, at line 2"),
        (f"a:\n\ttoken: {SECRET}", "Line 2 has a tab"),
        (f"a: {{role: viewer, token: *{SECRET}}}", "is not YAML"),
        (f'"\\e[2J": {{role: viewer, token: {SECRET}}}', "whose name is not one line"),
    ],
)
def test_a_broken_file_is_refused_without_repeating_any_of_it(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(DroverError) as refused:
        read_tokens(tmp_path / "tokens")
    assert cause in refused.value.cause
    assert SECRET not in str(refused.value)


def test_a_session_belongs_to_its_token_and_expires(tokens):
    assert verify_session_cookie(new_session_cookie(ALICE, HOUR), tokens) == ALICE
    assert verify_session_cookie(new_session_cookie(ALICE, -HOUR), tokens) is None
    assert verify_session_cookie(new_session_cookie(UserToken(ALICE.name, ALICE.role, OTHER), HOUR), tokens) is None
    assert tokens.find_by_secret(new_session_cookie(ALICE, HOUR)) is None


@given(st.integers(0, 2), st.text())
def test_a_session_with_any_part_changed_is_rejected(tokens, place, text):
    parts = new_session_cookie(ALICE, HOUR).split(".")
    for changed in {text, parts[place] + text, text + parts[place]} - {parts[place]}:
        assert verify_session_cookie(".".join([*parts[:place], changed, *parts[place + 1 :]]), tokens) is None


@pytest.mark.parametrize(
    ("secrets", "users", "groups", "outcome"),
    [
        ([], ["root@example.com"], ["sre"], None),
        ([SECRET], [], ["sre"], None),
        ([SECRET], ["ROOT@example.com"], [], Role.OPERATOR),
        ([SECRET], ["eve"], ["a, sre"], Role.OPERATOR),
        ([SECRET], ["eve"], ["staff,SRE,sre-alumni"], Role.VIEWER),
        ([SECRET], ["eve"], ["guests"], "NotPermitted"),
        ([SECRET], ["root@example.com", "eve"], ["staff"], "NotSignedIn"),
        ([SECRET], ["eve\x1b"], ["staff"], "NotSignedIn"),
        ([""], ["root@example.com"], [], "NotSignedIn"),
        ([SECRET, "é"], ["root@example.com"], [], "NotSignedIn"),
    ],
)
def test_a_proxy_is_trusted_only_with_its_secret(tmp_path, secrets, users, groups, outcome):
    (tmp_path / "secret").write_text(SECRET)
    who = {"operators": "root@example.com", "operator_groups": "sre", "viewer_groups": "staff"}
    proxy = SignInProxy(secret_file=tmp_path / "secret", groups_header="X-Groups", **who)
    headers = {SECRET_HEADER: secrets, "X-Forwarded-Email": users, "X-Groups": groups}
    try:
        person = person_from_proxy(proxy, headers.__getitem__)
    except DroverError as error:
        assert error.code == outcome  # noqa: PT017
    else:
        assert (person and person.role) == outcome


def test_an_empty_secret_authenticates_no_proxy(tmp_path):
    (tmp_path / "secret").write_text("\n")
    with pytest.raises(DroverError, match="32 or more"):
        person_from_proxy(SignInProxy(secret_file=tmp_path / "secret"), lambda name: [""])


def test_the_address_is_kept_as_a_browser_sends_its_origin():
    typed = ["HTTPS://Drover.Example.com:443/", "http://a:80", "https://a:80", "http://[::1]:9420"]
    kept = ["https://drover.example.com", "http://a", "https://a:80", "http://[::1]:9420"]
    assert [ServerSettings(url=url).url for url in typed] == kept
    with pytest.raises(ValidationError, match="with no path"):
        ServerSettings(url="https://example.com/drover")
