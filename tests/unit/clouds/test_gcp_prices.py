import pytest

from drover.clouds.gcp.hardware import ACCELERATORS
from drover.clouds.gcp.prices import SkuPrices


@pytest.mark.parametrize("name", ["Plus", "Mega"])
def test_the_h100_mega_is_priced_under_either_name(name):
    sku = {
        "description": f"Nvidia H100 80GB {name} GPU running in Americas",
        "serviceRegions": ["us-central1"],
        "category": {"usageType": "OnDemand"},
        "pricingInfo": [{"pricingExpression": {"usageUnit": "h", "tieredRates": [{"unitPrice": {"units": "10"}}]}}],
    }

    assert SkuPrices([sku], "us-central1")._sum({ACCELERATORS["nvidia-h100-mega-80gb"].sku: 8}, "OnDemand") == 80
