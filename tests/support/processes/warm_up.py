"""Imported by the fork server, to do once what each forked worker, server and command would do for itself."""

from pydantic import BaseModel

import workers.server  # noqa: F401
from drover.clouds.aws import credentials
from tests.support.processes.garbage import collect_garbage_less_often


def _subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


collect_garbage_less_often()

for model in _subclasses(BaseModel):
    if model.__module__.startswith("drover."):
        model.model_rebuild()

for service in ("ec2", "eks", "autoscaling"):
    credentials._api_models().load_service_model(service, "service-2", api_version=None)
