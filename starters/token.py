from typing import Annotated

import typer

from starters._support.run import run


def token(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The user's name, which is recorded with each change.")],
    role: Annotated[str, typer.Option(metavar="viewer|operator", help="Only operators can make changes.")] = "viewer",
) -> None:
    """Print a new token for the console and the API, as a line to add to the server's tokens file."""
    import yaml

    from drover.model.common.errors import Code, DroverError
    from drover.model.settings.users import MAX_NAME_LENGTH, Role, is_valid_user_name
    from drover.sign_in.tokens import new_secret

    if not is_valid_user_name(name):
        raise DroverError(Code.BAD_INPUT, f"NAME is not one line of 1 to {MAX_NAME_LENGTH} characters.")
    if (role := role.strip().lower()) not in list(Role):
        raise DroverError(Code.BAD_INPUT, "--role is neither viewer nor operator.")
    entry = {name.strip(): {"role": role, "token": new_secret()}}
    print(yaml.safe_dump(entry, default_flow_style=None, allow_unicode=True, width=1000), end="")


if __name__ == "__main__":
    run(token)
