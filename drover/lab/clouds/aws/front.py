"""Six AWS services at one address."""

import json
import re
import time
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.aws import offers, signing, wire
from drover.lab.clouds.aws.accounts import Pricing, Quotas, Sts
from drover.lab.clouds.aws.autoscaling import AutoScaling, group_of
from drover.lab.clouds.aws.ec2 import Ec2
from drover.lab.clouds.aws.eks import POOL_LABEL, Eks
from drover.lab.clouds.aws.service import Service
from drover.lab.clouds.aws.wire import Refusal
from drover.lab.clouds.front import CLUSTER, Call, Front
from drover.lab.clouds.things import Machine, Pool
from drover.model.groups.spec import MOST_NODES

_NODEGROUPS = "/clusters/(?P<clusterName>[^/]+)/node-groups"
_EKS_ROUTES = {
    "DescribeCluster": "GET /clusters/(?P<name>[^/]+)",
    "CreateNodegroup": f"POST {_NODEGROUPS}",
    "DescribeNodegroup": f"GET {_NODEGROUPS}/(?P<nodegroupName>[^/]+)",
    "DeleteNodegroup": f"DELETE {_NODEGROUPS}/(?P<nodegroupName>[^/]+)",
    "UpdateNodegroupConfig": f"POST {_NODEGROUPS}/(?P<nodegroupName>[^/]+)/update-config",
    "TagResource": "POST /tags/(?P<resourceArn>.+)",
    "UntagResource": "DELETE /tags/(?P<resourceArn>.+)",
}
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
_FIRST_ADDRESS = IPv4Address("10.0.0.10")


@dataclass
class AwsCall(Call):
    service: str = ""


class AwsFront(Front):
    region = offers.REGION
    zones = (offers.A, offers.B)
    offers = offers.OFFERS
    pool_label = POOL_LABEL

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.ec2, self._sts, scaling = Ec2(self), Sts(self), AutoScaling(self)
        self._eks = Eks(self, self.ec2, scaling)
        self._services: dict[str, Service] = {
            "autoscaling": scaling,
            "ec2": self.ec2,
            "eks": self._eks,
            "pricing": Pricing(self),
            "servicequotas": Quotas(self),
            "sts": self._sts,
        }

    def account(self, folder: Path, certificate: Path) -> Json:
        path, user = folder / "aws-credentials", signing.USER
        path.touch(mode=0o600)
        path.write_text(f"[default]\naws_access_key_id = {user.key}\naws_secret_access_key = {user.secret}\n")
        return {
            "provider": "aws",
            "region": self.region,
            "endpoint": self.url,
            "cluster": CLUSTER,
            "credentials_file": str(path),
            "node_role": offers.NODE_ROLE,
        }

    def read(self, request: web.Request, body: bytes) -> Call:
        name, region = signing.scope_of(request)
        name = name if name in self._services else "sts"
        service = self._services[name]
        try:
            action, params = _parsed(name, request, body)
        except _MALFORMED:
            action, params = "", {}

        def answer() -> web.Response:
            try:
                self._sts.caller = signing.signer_of(request, body).arn
                if region != ("us-east-1" if name == "pricing" else self.region):
                    raise Refusal("SignatureDoesNotMatch", f"Credential should not be scoped to {region}.", 403)
                return wire.reply(name, action, service.action(action)(params))
            except Refusal as refusal:
                return wire.refuse(name, refusal)
            except _MALFORMED as error:
                return wire.refuse(name, Refusal(service.invalid, f"A parameter is missing or malformed: {error}"))

        signs_in = action == "AssumeRole"
        writes = action in service.actions and not signs_in and not action.startswith(("Describe", "Get"))
        return AwsCall(action, answer, writes, params, signs_in, name)

    def throttled(self, call: Call) -> web.Response:
        code, status = self._services[_service_of(call)].throttled
        return wire.refuse(_service_of(call), Refusal(code, "Rate exceeded", status))

    def denied(self, call: Call) -> web.Response:
        code, status = self._services[name := _service_of(call)].denied
        message = f"User: {signing.USER.arn} is not authorized to perform: {name}:{call.action}"
        return wire.refuse(name, Refusal(code, message, status))

    def broken(self, call: Call) -> web.Response:
        return wire.refuse(_service_of(call), Refusal("InternalFailure", "An internal error has occurred.", 500))

    def identify(self, machine: Machine) -> None:
        address = str(_FIRST_ADDRESS + machine.serial).replace(".", "-")
        machine.id = f"i-{machine.serial:017x}"
        machine.name = machine.name or f"ip-{address}.{self.region}.compute.internal"
        machine.provider_id = f"aws:///{machine.zone}/{machine.id}"
        if machine.offer.name in offers.ARM_TYPES:
            machine.labels["kubernetes.io/arch"] = "arm64"
        machine.tags = self.ec2.instance_tags(machine.pool.record["nodegroup"].get("launchTemplate", {}).get("id"))
        group = group_of(machine.pool)
        self.ec2.instances[machine.id] = group.members[machine.id] = machine
        group.launches.append((time.time(), machine.id))

    def foreign_pool(self, name: str, *, autoscaled: bool = False, hazards: bool = False) -> Pool:
        types = [self.offers[0].name]
        request = {
            "clusterName": CLUSTER,
            "nodegroupName": name,
            "nodeRole": offers.NODE_ROLE,
            "subnets": [subnet for subnet, zone in offers.SUBNETS.items() if zone in self.zones],
            "instanceTypes": types,
            "amiType": "BOTTLEROCKET_x86_64_NVIDIA",
            "scalingConfig": {"minSize": 0, "desiredSize": 0, "maxSize": MOST_NODES},
            "nodeRepairConfig": {"enabled": hazards},
        }
        pool = self._eks.new_pool(request, types, "ACTIVE")
        group = group_of(pool)
        if autoscaled:
            group.tags["k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu"] = "8"
        if not hazards:
            group.suspended.add("AZRebalance")
        return self.model.add_pool(pool, recorded=False)


def _service_of(call: Call) -> str:
    assert isinstance(call, AwsCall)
    return call.service


def _parsed(service: str, request: web.Request, body: bytes) -> tuple[str, Json]:
    if service == "eks":
        for action, route in _EKS_ROUTES.items():
            if path := re.fullmatch(route, f"{request.method} {request.path}"):
                query = {name: request.query.getall(name) for name in request.query}
                return action, json.loads(body or "{}") | query | path.groupdict()
        return "", {}
    if target := request.headers.get("X-Amz-Target"):
        return target.rpartition(".")[2], dict(json.loads(body))
    form = wire.read_form(body)
    del form["Version"]
    return str(form.pop("Action")), form
