"""Views of the cloud accounts and of the machine types that they offer."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.clouds.hardware import MachineType
from drover.model.common.enums import Cloud, Vendor
from drover.model.views.doctor import Grade, Symptom


class AcceleratorView(BaseModel):
    vendor: Vendor
    model: str
    memory_gib: int | None
    counts: list[int]  # the numbers of whole GPUs that a node can have
    lowest_on_demand_price: float | None  # per node, in US dollars an hour
    lowest_spot_price: float | None
    machine_types: list[MachineType]  # cheapest first


class CatalogView(BaseModel):
    account: str
    provider: Cloud
    region: str
    read_at: datetime
    notes: list[str]
    accelerators: list[AcceleratorView]


class AccountView(BaseModel):
    account: str
    provider: Cloud
    region: str
    default: bool
    state: Grade  # the worst of its checks
    checks: list[Symptom]


class AccountViews(BaseModel):
    accounts: list[AccountView]
