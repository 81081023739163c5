"""STS, Service Quotas and the price list."""

import json
import time

from drover.kube.client import Json
from drover.lab.clouds.aws.offers import ACCOUNT, QUOTAS, REGION
from drover.lab.clouds.aws.protocol import AwsApiError, timestamp
from drover.lab.clouds.aws.service import FakeAwsService
from drover.lab.clouds.aws.signing import ROLE, ROLE_ARN

_SESSION_SECONDS = 3600
_PLAIN = {
    "regionCode": REGION,
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# Each type is listed many times over, and only the filters tell which price is that of a plain machine.
_VARIANTS: tuple[tuple[dict[str, str], float], ...] = (
    ({}, 1),
    ({"operatingSystem": "Windows"}, 1.2),
    ({"tenancy": "Host"}, 0),
    ({"marketoption": "CapacityBlock"}, 0.6),
    ({"regionCode": "us-east-2"}, 0.9),
)


class FakeSts(FakeAwsService):
    invalid = "ValidationError"
    caller = ""

    def get_caller_identity(self, _: Json) -> Json:
        return {"Arn": self.caller, "UserId": "LAB", "Account": ACCOUNT}

    def assume_role(self, params: Json) -> Json:
        if params["RoleArn"] != ROLE_ARN:
            message = f"User: {self.caller} is not authorized to perform: sts:AssumeRole on {params['RoleArn']}"
            raise AwsApiError("AccessDenied", message, 403)
        keys = {"AccessKeyId": ROLE.key, "SecretAccessKey": ROLE.secret, "SessionToken": ROLE.token}
        return {"Credentials": keys | {"Expiration": timestamp(time.time() + _SESSION_SECONDS)}}


class FakeQuotas(FakeAwsService):
    invalid = "IllegalArgumentException"
    throttled = ("TooManyRequestsException", 400)
    denied = ("AccessDeniedException", 400)

    def get_service_quota(self, params: Json) -> Json:
        code = params["QuotaCode"]
        if params["ServiceCode"] != "ec2" or code not in QUOTAS:
            message = "The request failed because the specified quota does not exist."
            raise AwsApiError("NoSuchResourceException", message)
        return {"Quota": {"QuotaCode": code, "QuotaName": QUOTAS[code], "Value": float(self.model.limit(code))}}


class FakePricing(FakeAwsService):
    invalid = "InvalidParameterException"
    throttled = ("ThrottlingException", 400)
    denied = ("AccessDeniedException", 400)

    def get_products(self, params: Json) -> Json:
        self.require(params["ServiceCode"] == "AmazonEC2", "Input parameters are invalid.")
        wanted = {term["Field"]: term["Value"] for term in params.get("Filters", [])}
        products = [
            (attributes, offer.price * factor)
            for offer in self.api.offers
            for variant, factor in _VARIANTS
            if offer.price and wanted.items() <= (attributes := _PLAIN | variant | {"instanceType": offer.name}).items()
        ]
        return self.paged("PriceList", products, params, lambda product: _listing(*product))


def _listing(attributes: dict[str, str], price: float) -> str:
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}}}}
    return json.dumps({"product": {"attributes": attributes}, "terms": terms})
