"""I3 and I4: machines that are bought, rebooted or ended wrongly."""

from drover.lab.clouds.models import LedgerAction
from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated
from tests.support.planted.scenarios import end_resize, record_intent, record_provision_intent, start_resize

PROTECTED = annotated({marks.PROTECTION: "true"})


@plants("I3", "the protected node source was deleted")
def a_protected_node_is_deleted(history):
    history.edit("source", PROTECTED)
    history.delete("source")


@plants("I3", "was both protected and committed to release")
@plants("I3", "was released while its node was protected")
def a_protected_node_is_released(history):
    history.edit("source", PROTECTED)
    history.claim()
    record_intent(history, "release")
    history.record_cloud_action(LedgerAction.RELEASE)


@plants("I4", "was made smaller, and the cloud chose i-1")
def the_cloud_chooses_the_machine(history):
    history.record_cloud_action(LedgerAction.CLOUD_SCALE_IN)


@plants("I4", "reboot of i-1: 2 done, 1 intended")
def a_reboot_is_repeated(history):
    history.claim()
    record_intent(history, "reboot")
    history.record_cloud_action(LedgerAction.REBOOT)
    history.record_cloud_action(LedgerAction.REBOOT)


@plants("I4", "by an operation that had no target for it")
def another_operation_buys(history):
    start_resize(history, 4)
    record_provision_intent(history, 4, run="two")


@plants("I4", "was to scale up to 5, past its target of 4")
def more_is_intended_than_the_target(history):
    start_resize(history, 4)
    record_provision_intent(history, 5)


@plants("I4", "while no intent to buy was recorded")
def a_machine_is_bought_with_no_intent(history):
    start_resize(history, 4)
    history.record_cloud_action(LedgerAction.BUY, size=1)


@plants("I4", "which grew to 2 where 1 was intended")
def a_purchase_is_repeated(history):
    start_resize(history, 4)
    record_provision_intent(history, 1)
    history.record_cloud_action(LedgerAction.BUY, size=1)
    history.record_cloud_action(LedgerAction.BUY, size=2)


@plants("I4", "under an intent that had been carried out already")
def a_purchase_is_repeated_after_another_machine_has_gone(history):
    start_resize(history, 4)
    record_provision_intent(history, 4)
    history.record_cloud_action(LedgerAction.BUY, size=4)
    history.record_cloud_action(LedgerAction.BUY, size=4)


@plants("I4", "by a request that was left open after its target had ended")
def a_request_is_never_withdrawn(history):
    start_resize(history, 1)
    record_provision_intent(history, 1)
    asked = history.now
    end_resize(history)
    history.record_cloud_action(LedgerAction.BUY, size=1, requested_at=asked)
