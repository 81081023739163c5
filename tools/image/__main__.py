from pathlib import Path
from typing import Annotated

import typer

from starters._support.run import run
from tools.image.build import REPOSITORY, build_image


def main(archive: Annotated[Path, typer.Argument(dir_okay=False, help="The tar file to write.")]) -> None:
    """Build Drover's image on a stand-in for its base, and print its name."""
    typer.echo(f"{REPOSITORY}:{build_image(archive.absolute())}")


run(main, "python -m tools.image")
