from starters._support import options
from starters._support.run import run


def doctor(context: options.Context = None, as_json: options.Json = False) -> None:
    """Check Temporal, the workers, the cluster, our permissions and each account, and say how to fix what fails."""
    import typer

    from drover.model.common.errors import ExitCode
    from drover.model.views.doctor import Grade
    from starters._output.terminal import show_json
    from starters._support.doctor import diagnose, show_diagnosis

    symptoms = diagnose(context)
    if as_json:
        show_json({"checks": [each.model_dump(mode="json") for each in symptoms]})
    else:
        show_diagnosis(symptoms)
    raise typer.Exit(ExitCode.FAILED if any(each.state is Grade.FAILED for each in symptoms) else ExitCode.DONE)


if __name__ == "__main__":
    run(doctor)
