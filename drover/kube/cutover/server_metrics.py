"""Reads how many requests a model server is running, from its Prometheus metrics."""

import math
from collections.abc import Sequence

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

# For each server, the gauges of its running and its queued requests.
KNOWN_GAUGES = (
    *("vllm:num_requests_running", "vllm:num_requests_waiting"),
    *("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang_num_running_reqs", "sglang_num_queue_reqs"),
    *("tgi_batch_current_size", "tgi_queue_size"),
)
_SECONDS = 3
_LARGEST_PAGE = 8 * 2**20


async def read_running_requests(url: str, gauges: Sequence[str]) -> int | None:
    """Return the sum of the gauges over all their labels, or None if the server does not answer with one of them."""
    page = bytearray()
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_SECONDS), trust_env=False) as session,
            # A connection that stayed open would count as a request in the agent's view of the pod.
            session.get(url, allow_redirects=False, headers={"Connection": "close"}) as response,
        ):
            async for chunk in response.content.iter_any():
                page += chunk
                if len(page) > _LARGEST_PAGE:
                    return None
    except (aiohttp.ClientError, TimeoutError):
        return None
    return sum_gauges(page.decode(errors="replace"), gauges) if response.status == 200 else None


def sum_gauges(page: str, gauges: Sequence[str]) -> int | None:
    # Most of a page is histograms, which take far longer to parse than to skip.
    wanted = "\n".join(line for line in page.splitlines() if line.startswith(tuple(gauges)))
    try:
        families = list(text_string_to_metric_families(wanted))
    except ValueError:
        return None
    values = [sample.value for family in families for sample in family.samples if sample.name in gauges]
    is_a_count = values and all(value >= 0 for value in values) and math.isfinite(sum(values))
    return math.ceil(sum(values)) if is_a_count else None
