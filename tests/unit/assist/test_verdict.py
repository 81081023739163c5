"""The answer to each eviction, and the record on the Node that it is read from."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from drover.model.alerts.alert import Alert
from drover.model.alerts.rules import AutomationRules
from drover.model.assist.evictions import MAX_ASKED_PODS, Eviction
from drover.model.common import marks
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.record import Claim, Hold, NodeRecord, Operation
from drover.plan.alerts.outcomes import AlertContext, apply_alert_decision, decide_alert
from drover.plan.alerts.rules import requested_action_for
from drover.plan.assist import asked_pods
from drover.plan.assist.deadlines import has_near_deadline, karpenters_notice
from drover.plan.assist.verdict import ServerState, decide
from tests.support.fakes.fleet import NOW, OPERATION, fake_fleet, node, pod, workload_with_pods

ASSIST = Operation(type="AssistDrain", workflow_id="assist-source", run_id="2")
LIMIT, DAY = 600, 86_400
SINCE = datetime.fromtimestamp(NOW, UTC)
NOTICE = Hold(kind="notice", operation=OPERATION, since=SINCE, deadline=SINCE)
CONTROLLER = "system:serviceaccount:kube-system:some-controller"
HANDLER = "system:serviceaccount:kube-system:aws-node-termination-handler"
SPOT = {"labels": {"eks.amazonaws.com/capacityType": "SPOT"}}


def taint(key, value=""):
    return {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}


class Cluster:
    """A cordoned node with the pods `web-0` and `db-0`, a server that remembers what it saw, and a worker."""

    def __init__(self, *more):
        web, db = workload_with_pods("Deployment", "web"), workload_with_pods("StatefulSet", "db")
        self.fleet, self.now, self.first_seen = fake_fleet(node("spare"), *web, *db, *more), NOW, {}
        self.change_node(cordoned=True, cordoned_at=1)

    @property
    def node(self):
        return self.fleet.nodes.get("source")

    def change_node(self, name="source", **fields):
        self.fleet.nodes.put(replace(self.fleet.nodes.get(name), **fields))

    def change_pod(self, uid, **fields):
        self.fleet.pods.put(replace(self.fleet.pods.get(uid), **fields))

    def decide(self, name="web-0", state=(), **eviction):
        server = ServerState(now=self.now, limit=LIMIT, first_seen=self.first_seen, **dict(state))
        decision = decide(self.fleet, Eviction("ns", name, **eviction), server)
        if decision.ask:
            self.first_seen[decision.ask.uid, asked_pods.cordon_of(self.node)] = decision.ask.first_at
        return decision

    def reason(self, name="web-0", after=0, **options):
        self.now += after
        return self.decide(name, **options).reason

    def edit(self, change):
        record = self.node.record.model_copy(deep=True)
        change(record)
        self.change_node(record=record)

    def record(self, *asks):
        self.edit(lambda record: asked_pods.add_asks(self.fleet, self.node, record, ASSIST, asks, LIMIT, self.now))

    def begin(self, name="web-0", **eviction):
        self.record(self.decide(name, **eviction).ask)

    def work(self, seconds):
        self.now += seconds
        self.record()  # which renews the lease

    def end(self, *, gives_up):
        self.edit(lambda record: asked_pods.end_assist(self.fleet, self.node, record, self.now, gives_up=gives_up))

    def clean_up(self, after):
        self.now += after
        self.edit(lambda record: setattr(record, "evictions", asked_pods.remembered(self.fleet, self.node, self.now)))
        return [entry.uid for entry in self.node.record.evictions]

    def replace_db(self, on="spare"):
        old = self.fleet.pods.get("db-0")
        self.fleet.pods.remove("db-0")
        self.fleet.pods.put(replace(old, uid="new", node=on, created=self.now, stop_by=None))


@pytest.fixture
def cluster():
    return Cluster()


@pytest.mark.parametrize(
    ("reason", "eviction"),
    [("dry-run", {"dry_run": True}), ("own", {"by_drover": True}), ("gone", {"uid": "other"}), ("gone", {"name": "x"})],
)
def test_some_requests_pass_even_while_the_pod_is_being_moved(cluster, reason, eviction):
    cluster.begin()
    assert (cluster.reason(), cluster.reason(**eviction)) == ("moving", reason)


@pytest.mark.parametrize(
    ("reason", "fields"),
    [
        ("dead-node", {"ready": False}),
        ("deadline", {"record": NodeRecord(holds=[NOTICE])}),
        ("deadline", taint("aws-node-termination-handler/spot-itn")),
        ("deadline", {"scheduled_events": {"PreemptScheduled": (0, "")}}),
        ("deadline", {"scheduled_events": {"VMEventScheduled": (0, "Preempt Scheduled")}}),
        ("deadline", {"scheduled_events": {"RebootScheduled": (0, "")}}),
        ("deadline", {"labels": {"cloud.google.com/active-node-maintenance": "ONGOING"}}),
        ("starting", taint("aws-node-termination-handler/rebalance-recommendation")),
        ("opted-out", {"labels": {marks.ASSIST_DRAINS: "off"}}),
        ("cannot-help", {"unreadable": marks.CLAIM}),
        ("cannot-help", {"record": NodeRecord(claim=Claim(operation=OPERATION, since=SINCE, policy="evict"))}),
        ("starting", {"record": NodeRecord(claim=Claim(operation=OPERATION, since=SINCE, policy="graceful"))}),
    ],
)
def test_the_state_of_the_node(cluster, reason, fields):
    cluster.change_node(**fields)
    assert cluster.reason() == reason


@pytest.mark.parametrize(
    ("kind", "reason"), [("managed", "kind"), ("monitoring-only", "kind"), ("customer", "starting")]
)
def test_the_kind_of_the_group(kind, reason):
    spec = GroupSpec(kind=kind, node_selector={marks.HOSTNAME: "source"})
    assert Cluster(Group(name="g", uid="g", spec=spec, status=GroupStatus())).reason() == reason


@pytest.mark.parametrize(
    ("reason", "fields"),
    [
        ("opted-out", {"labels": {marks.ASSIST_DRAINS: "False"}}),
        ("system", {"labels": {"app.kubernetes.io/name": "temporal"}}),
        ("gone", {"stop_by": NOW}),
        ("cannot-help", {"owner": None}),
        ("cannot-help", {"node": ""}),
        ("cannot-help", {"do_not_disrupt": "karpenter.sh/do-not-disrupt"}),
        ("cannot-help", {"ready_since": None}),
        ("starting", {"ready_since": None, "out_of_traffic": True}),
    ],
)
def test_the_state_of_the_pod(cluster, reason, fields):
    cluster.change_pod("web-0", **fields)
    assert cluster.reason() == reason


@pytest.mark.parametrize(
    ("reason", "state"),
    [("halted", {"halted": True}), ("unavailable", {"has_workers": False}), ("system", {"own_namespace": "ns"})],
)
def test_the_state_of_drover(cluster, reason, state):
    decision = cluster.decide(state=state)
    assert (decision.reason, decision.ask) == (reason, None)


@pytest.mark.parametrize(
    ("reason", "user", "fields"),
    [
        ("deadline", HANDLER, {}),
        ("deadline", "eks:node-manager", SPOT),
        ("deadline", CONTROLLER, {"labels": {"cluster.x-k8s.io/interruptible": ""}}),
        ("starting", "eks:node-manager", {}),
        ("starting", "alice", SPOT),
        ("starting", CONTROLLER, SPOT | {"cordoned": False}),
        ("starting", CONTROLLER, SPOT | taint("ToBeDeletedByClusterAutoscaler")),
        ("starting", CONTROLLER, SPOT | taint("karpenter.sh/disrupted")),
    ],
)
def test_a_drain_that_may_answer_an_unmarked_interruption_passes(cluster, reason, user, fields):
    cluster.change_node(**fields)
    assert cluster.reason(user=user) == reason


@pytest.mark.parametrize(
    ("capacity", "is_voluntary", "events", "is_notice"),
    [
        ("spot", False, [], True),
        ("reserved", False, [], True),
        ("spot", True, ["SpotRebalanceRecommendation"], False),
        ("spot", True, ["SpotInterrupted"], True),
        ("on-demand", False, [], False),
        ("on-demand", False, ["InstanceStopping"], True),
    ],
)
def test_karpenters_reason_for_a_drain(capacity, is_voluntary, events, is_notice):
    drained = node("source", labels={marks.KARPENTER_CAPACITY_TYPE: capacity})
    assert bool(karpenters_notice(drained, is_voluntary, events, NOW)) == is_notice


def test_maintenance_that_is_marked_on_the_node_counts_only_once_it_is_near():
    due = 1_800_000_000
    marked = node("source", labels={"cloud.google.com/scheduled-maintenance-time": str(due)})
    assert [has_near_deadline(marked, due - ahead) for ahead in (DAY, 600)] == [False, True]


def test_a_notice_counts_around_its_deadline_and_until_resolved_although_automation_is_off(cluster):
    sent = datetime(2027, 1, 1, tzinfo=UTC)

    def receive(**fields):
        alert = Alert(id="1", labels={"notice": "maintenance"}, deadline=sent + timedelta(days=1), **fields)
        context = AlertContext(
            alert=alert,
            key=alert.key,
            delivery="",
            requested=requested_action_for(alert, "", [], {}.get),
            group="",
            kind="customer",
            rules=AutomationRules(enabled=False),
            has_agent=False,
            task_queue="drover",
            temporal="",
            now=sent,
        )
        decision = decide_alert(context, cluster.node, cluster.node.record)
        cluster.edit(lambda record: apply_alert_decision(context, decision, cluster.node, record))

    def passes(seconds):
        return has_near_deadline(cluster.node, sent.timestamp() + seconds)

    receive()
    assert [passes(0), passes(DAY - 600), passes(DAY + 600), passes(2 * DAY)] == [False, True, True, False]
    receive(status="resolved")
    assert not passes(DAY)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_controller_gets_one_move_at_a_time_for_each_open_node_and_workload(is_recorded):
    api = workload_with_pods("StatefulSet", "api", ["source", "spare"])
    cluster = Cluster(*api, *workload_with_pods("Deployment", "far", ["spare"]))
    cluster.change_node(cordoned=False)
    ask = cluster.decide("api-0", user=CONTROLLER).ask
    cluster.record(*[ask] * is_recorded)

    later = [cluster.decide(name, user=CONTROLLER) for name in ("web-0", "api-1")]
    assert [(decision.reason, decision.ask) for decision in later] == [("queued", None)] * 2
    assert (cluster.reason("far-0", user=CONTROLLER), cluster.reason("db-0", user="alice")) == ("starting",) * 2


@pytest.mark.parametrize("cordon", [{"cordoned": True}, *map(taint, sorted(marks.DRAINER_TAINTS))])
def test_a_drain_is_never_queued_so_a_new_server_keeps_to_its_limit(cluster, cordon):
    cluster.change_node(**{"cordoned": False} | cordon)
    cluster.begin(user=CONTROLLER)
    assert cluster.reason("db-0", user=CONTROLLER) == "starting"
    cluster.first_seen.clear()
    assert cluster.reason("db-0", after=LIMIT, user=CONTROLLER) == "limit"


def test_the_time_in_the_queue_counts_towards_the_limit(cluster):
    cluster.change_node(cordoned=False)
    state = {"queued_at": {("db-0", ""): NOW}}
    assert cluster.reason("db-0", after=LIMIT, user=CONTROLLER, state=state) == "limit"
    cluster.now -= 100
    cluster.begin("db-0", user=CONTROLLER, state=state)
    assert (cluster.reason("db-0"), cluster.node.record.evictions_pass_at) == ("moving", NOW + LIMIT)


def test_an_eviction_that_no_worker_records_passes_after_the_grace(cluster):
    assert [cluster.reason(after=after) for after in (0, 9, 1)] == ["starting", "starting", "unavailable"]


def test_an_eviction_passes_once_the_worker_stops_renewing_the_lease(cluster):
    cluster.begin()
    assert [cluster.reason(after=after) for after in (19, 1)] == ["moving", "unavailable"]
    assert asked_pods.is_due_for_renewal(cluster.node.record, ASSIST, cluster.now)
    assert not asked_pods.is_due_for_renewal(cluster.node.record, OPERATION, cluster.now)


def test_the_limit_holds_across_servers_and_workflows_until_the_next_cordon(cluster):
    cluster.begin()
    cluster.first_seen.clear()
    cluster.work(LIMIT - 1)
    assert [cluster.reason(), cluster.reason(after=1), cluster.reason("db-0")] == ["moving", "limit", "limit"]

    cluster.end(gives_up=True)
    assert cluster.clean_up(after=DAY - 1) == ["web-0"]
    assert cluster.reason() == "cannot-help"
    cluster.change_node(cordoned_at=2)
    assert cluster.reason() == "starting"


@pytest.mark.parametrize("closed", [{}, {"cordoned": False, **taint("karpenter.sh/disrupted")}])
def test_the_groups_of_one_drain_share_its_limit_but_a_much_later_drain_has_its_own(cluster, closed):
    cluster.change_node(**closed)
    cluster.begin()
    cluster.work(400)
    cluster.fleet.pods.remove("web-0")
    cluster.end(gives_up=False)

    assert cluster.decide("db-0").until == NOW + LIMIT
    assert cluster.clean_up(after=300) == []
    cluster.first_seen.clear()
    assert cluster.decide("db-0").until == cluster.now + LIMIT


def test_each_pod_of_an_open_node_has_its_own_limit(cluster):
    cluster.change_node(cordoned=False)
    cluster.begin()
    cluster.work(400)
    assert cluster.decide("db-0").until == cluster.now + LIMIT


@pytest.mark.parametrize(("after", "cordoned"), [(31, True), (1, False)], ids=["stale", "uncordoned"])
def test_a_worker_that_comes_late_records_nothing(cluster, after, cordoned):
    ask = cluster.decide().ask
    cluster.now += after
    cluster.change_node(cordoned=cordoned)
    cluster.record(ask)
    assert cluster.node.record == NodeRecord()


def test_a_pod_that_is_left_to_its_eviction_passes_while_the_others_wait(cluster):
    cluster.begin()
    cluster.begin("db-0")
    cluster.edit(lambda record: asked_pods.let_pass(record, ["db-0"], cluster.now))
    assert (cluster.reason(), cluster.reason("db-0")) == ("moving", "cannot-help")


def test_only_a_second_move_persists_when_the_tool_gives_up(cluster):
    persisted = []
    for attempt in ("1", "2"):
        cluster.change_node(cordoned=False, **taint("ToBeDeletedByClusterAutoscaler", attempt))
        cluster.begin()
        cluster.work(120)
        assert not asked_pods.was_uncordoned(cluster.node)
        cluster.change_node(taints=[])
        persisted.append((asked_pods.was_uncordoned(cluster.node), asked_pods.persists(cluster.fleet, cluster.node)))
        cluster.end(gives_up=True)
        assert cluster.clean_up(after=900) == ["web-0"]

    assert persisted == [(True, False), (True, True)]
    assert cluster.clean_up(after=DAY) == []


def test_a_retry_by_name_waits_while_the_pod_stops_and_is_then_told_that_it_has_gone(cluster):
    cluster.begin("db-0")
    cluster.change_pod("db-0", stop_by=NOW + 30)
    assert (cluster.reason("db-0"), cluster.reason("db-0", uid="db-0")) == ("moving", "gone")

    cluster.replace_db()
    assert cluster.reason("db-0") == "moved"
    cluster.end(gives_up=False)
    assert cluster.reason("db-0", after=44, state={"halted": True, "has_workers": False}) == "moved"
    assert cluster.reason("db-0", after=2) == "starting"


@pytest.mark.parametrize("case", ["another caller", "by UID", "its node is drained next", "the drain is over"])
def test_an_eviction_that_means_the_replacement_is_not_told_that_it_has_gone(cluster, case):
    cluster.begin("db-0")
    cluster.replace_db()
    cluster.change_node("spare", cordoned=case == "its node is drained next")
    cluster.change_node(cordoned=case != "the drain is over")
    eviction = {"another caller": {"user": "other"}, "by UID": {"uid": "new"}}.get(case, {})

    assert cluster.reason("db-0", **eviction) == "starting"


def test_a_record_that_no_worker_is_left_to_end_does_not_hide_later_pods(cluster):
    cluster.begin("db-0")
    cluster.now += LIMIT + 45
    cluster.replace_db()
    assert cluster.reason("db-0") == "starting"


def test_a_second_caller_is_recorded_so_that_its_retry_is_safe_too(cluster):
    cluster.begin("db-0")
    assert cluster.decide("db-0").ask is None
    cluster.begin("db-0", user="other")
    cluster.replace_db()
    assert cluster.reason("db-0", user="other") == "moved"


def test_a_pod_that_comes_back_to_the_cordoned_node_is_not_moved_again(cluster):
    cluster.begin("db-0")
    cluster.replace_db(on="source")
    assert cluster.reason("db-0") == "cannot-help"


def test_the_record_has_a_bound():
    many = workload_with_pods("Deployment", "many", ["source"] * (MAX_ASKED_PODS + 1))
    cluster = Cluster(*many, pod("bare"))
    cluster.record(*(cluster.decide(member.name).ask for member in many[2:]))

    assert len(cluster.node.record.evictions) == MAX_ASKED_PODS
    assert cluster.reason(many[-1].name, after=10) == "unavailable"


def test_an_assist_neither_vetoes_other_autoscalers_nor_holds_a_slot():
    own, assist = (Claim(operation=operation, since=SINCE, policy="graceful") for operation in (OPERATION, ASSIST))
    assert [(NodeRecord(claim=claim).vetoes_autoscalers, claim.needs_slot) for claim in (own, assist)] == [
        (True, True),
        (False, False),
    ]
