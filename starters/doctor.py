from starters._support import options
from starters._support.run import run


def doctor(context: options.Context = None, as_json: options.Json = False) -> None:
    """Check Temporal, the workers, the cluster, permissions and cloud accounts, and suggest fixes."""
    import typer

    from drover.model.common.errors import ExitCode
    from drover.model.views.doctor import Grade
    from starters._output.terminal import show_json
    from starters._support.doctor import diagnose, show_diagnosis

    symptoms = diagnose(context)
    if as_json:
        show_json({"checks": [check.model_dump(mode="json") for check in symptoms]})
    else:
        show_diagnosis(symptoms)
    raise typer.Exit(ExitCode.FAILED if any(check.state is Grade.FAILED for check in symptoms) else ExitCode.DONE)


if __name__ == "__main__":
    run(doctor)
