from pydantic import ValidationError

from drover.kube.client import Json
from drover.kube.decode.meta import identity
from drover.model.jobs.moves import JobMove, JobRecord

KEY = "move"


def decode_job_record(item: Json) -> JobRecord:
    try:
        return JobRecord(**identity(item), move=JobMove.model_validate_json((item.get("data") or {}).get(KEY, "")))
    except ValidationError:
        return JobRecord(**identity(item), move=None)
