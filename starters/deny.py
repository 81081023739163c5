from starters._support import options
from starters._support.run import run


def deny(
    workflow_id: options.OperationId,
    reason: options.Reason = "",
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Reject an operation that is waiting for approval. The operation ends without making its change."""
    from starters._support.approval import approve_or_deny

    approve_or_deny("deny", workflow_id, reason, dry_run=dry_run, yes=yes, as_json=as_json)


if __name__ == "__main__":
    run(deny)
