"""The coordinator's decisions, without actors."""

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.types import DTYPES, array_type
from anfray.runtime.calls.messages import DRIVER, Send
from anfray.runtime.cluster.network.protocol import Free, Notify, RunSegment
from anfray.runtime.cluster.roles.schedule import BATCH, Schedule
from anfray.vm.program import Input, Program, Segment, Team
from anfray.vm.sunk import Block, Procedure, Register, Unit

CALL, ME, A, B = 77, 1, 2, 3


def segment(number, peer, size=4, may_fail=False, visible=False):
    entry = Procedure("step", (), (Register(array_type(DTYPES[1], (size,))),), Block())
    return Segment(number, Target("CPU", peer - A), Unit(entry, ()), Location("f.py", 1), False, may_fail, visible)


def schedule():
    program = Program("f", "native", (Input(array_type(DTYPES[1], (4,))),), (), (), (), False)
    return Schedule(CALL, ME, program, {"CPU:0": A, "CPU:1": B}, 4)


def told(plan):
    return {peer: [(type(message), *message[1:]) for message in messages] for peer, messages in plan.take_messages()}


def test_a_value_goes_to_a_device_once_and_is_freed_after_its_last_use():
    plan = schedule()
    (made,) = plan.dispatch(segment(0, A), [plan.input(0, [])])
    kept = [plan.dispatch(segment(1, B), [made]), plan.dispatch(segment(1, B), [made])]
    del made
    assert told(plan) == {
        DRIVER: [(Send, 0, A)],
        A: [(RunSegment, 1, 0, [0], 1, ()), (Send, 1, B), (Free, 1)],
        B: [(RunSegment, 2, 1, [1], 2, ()), (RunSegment, 3, 1, [1], 3, ()), (Free, 1)],
    }
    assert len(kept) == 2


def test_a_small_value_goes_at_once_where_the_one_before_it_went():
    def sent_ahead(size):
        plan = schedule()
        plan.dispatch(segment(1, B), plan.dispatch(segment(0, A, size), []))
        told(plan)
        kept = plan.dispatch(segment(0, A, size), [])
        return (Send, kept[0].number, B) in told(plan)[A]

    assert sent_ahead(4) and not sent_ahead(1 << 20)


def test_only_visible_work_waits_for_the_checks_of_other_devices():
    plan = schedule()
    order = [segment(0, A, may_fail=True), segment(1, B), segment(2, B, visible=True), segment(2, B, visible=True)]
    for each in order:
        plan.dispatch(each, [])
    messages = told(plan)
    assert (Notify, 1, B) in messages[A]
    assert [list(message[-1]) for message in messages[B] if message[0] == RunSegment] == [[], [(A, 1)], []]


def test_the_earliest_failure_wins_and_earlier_work_is_awaited():
    plan = schedule()
    for each in (segment(0, A), segment(1, B), segment(0, A)):
        plan.dispatch(each, [])
    plan.failed(B, 2)
    mark = plan.mark()
    assert mark == {A: 1} and not plan.reached(mark)
    plan.failed(A, 1)
    assert (plan.failure.external, plan.failure.peer) == (1, A) and plan.mark() == {}


def test_every_member_of_a_team_has_its_say_and_the_lowest_precedence_wins():
    plan, team = schedule(), Team(range(2))
    for each in (segment(0, A), segment(1, B)):
        each.team = team
        plan.dispatch(each, [])
    plan.failed(A, 1, (1, 2, 5))
    mark = plan.mark()
    assert not plan.reached(mark)
    plan.failed(B, 2, (1, 2, 3))
    assert plan.reached(mark) and plan.failure.peer == B


def run_ahead(step):
    plan = schedule()
    for count in range(10_000):
        if plan.batch_full and not plan.reached(plan.end_batch()):
            return count
        plan.dispatch(step, [])


def test_run_ahead_is_bounded_and_shorter_for_large_values():
    assert run_ahead(segment(0, A)) == 3 * BATCH
    assert run_ahead(segment(0, A, size=64 << 20)) == 6
