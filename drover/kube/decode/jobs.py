from pydantic import ValidationError

from drover.kube.client import Json
from drover.kube.decode.meta import identity_fields
from drover.model.jobs.moves import JobMove, JobRecord

MOVE_DATA_KEY = "move"


def decode_job_record(item: Json) -> JobRecord:
    try:
        move = JobMove.model_validate_json((item.get("data") or {}).get(MOVE_DATA_KEY, ""))
    except ValidationError:
        move = None
    return JobRecord(**identity_fields(item), move=move)
