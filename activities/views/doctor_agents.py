"""The `drover doctor` checks that the agents answer and that each accepts only its own node's token."""

import asyncio

from activities.common.dependencies import Dependencies
from activities.health.checks import has_agent
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.views.doctor import Symptom

_MAX_AGENTS = 50


async def diagnose_agents(deps: Dependencies) -> list[Symptom]:
    nodes = [node for node in deps.fleet.nodes if node.ready and has_agent(deps, node)][:_MAX_AGENTS]
    if not nodes:
        return []
    errors = await asyncio.gather(*(_connection_error(deps, node) for node in nodes))
    if distinct := list(dict.fromkeys(filter(None, errors))):
        way_out = (
            "Check the agents' logs, the setting `agent.url`, and that workers and agents run the same release."
            " A group without agents needs `agent: false`."
        )
        answers = Symptom.failure("agents", f"{join_some(distinct, 3, '; ')}.", way_out)
    else:
        answers = Symptom(check="agents", detail=f"Asked {pluralise(len(nodes), 'node')}, and each answered")
    answering = [node for node, error in zip(nodes, errors, strict=True) if not error]
    return [answers, await _diagnose_identity(deps, answering)] if answering else [answers]


async def _connection_error(deps: Dependencies, node: Node) -> str:
    try:
        await deps.agents.info(node)
    except DroverError as error:
        return error.cause.rstrip(".")
    return ""


async def _diagnose_identity(deps: Dependencies, nodes: list[Node]) -> Symptom:
    check = "identity"
    if deps.settings.agent.token_file:
        detail = "Every node is sent the token in `agent.token_file`, and can reset or reboot any other that takes it."
        way_out = (
            "Give the agents Kubernetes credentials in place of that setting, as the chart does."
            " Then replace it with `health.agent: true` for workers and servers."
        )
        return Symptom.warning(check, detail, way_out)
    try:
        accepts = await asyncio.gather(*map(deps.agents.accepts_other_nodes_tokens, nodes))
    except DroverError as error:
        return Symptom.from_error(check, error)
    if insecure := [node.name for node, accepted in zip(nodes, accepts, strict=True) if accepted]:
        detail = f"A token for another node was accepted by the agent of {join_some(insecure)}."
        way_out = "Check that `agent.url` points at Drover's agent, and that no proxy replaces the token."
        return Symptom.failure(check, detail, way_out)
    return Symptom(check=check, detail="Each agent accepted its own node's token, and refused another's")
