"""Reads the tokens in `agent.identity_file` and `agent.token_file`."""

from pathlib import Path

from drover.model.common.errors import Code, DroverError
from drover.model.health.agent_api import MIN_TOKEN_LENGTH

_LONGEST_TOKEN = 8000
_WAY_OUT = "Check the path in `agent.identity_file` or `agent.token_file`."


def read_token(path: Path) -> str:
    """Read and validate a token file. Callers do this at each use, so that a rotated token takes effect."""
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise DroverError(Code.BAD_SETTINGS, f"Cannot read {path}: {error.strerror}.", _WAY_OUT) from None
    if not (MIN_TOKEN_LENGTH <= len(token) <= _LONGEST_TOKEN and token.isascii() and token.isprintable()):
        cause = f"{path} is not one line of {MIN_TOKEN_LENGTH} or more characters."
        raise DroverError(Code.BAD_SETTINGS, cause, _WAY_OUT)
    return token
