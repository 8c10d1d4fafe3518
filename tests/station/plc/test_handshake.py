import functools
import logging
import shutil
import tempfile
import threading
from contextlib import closing

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from flawline.samples.metal import HOLES
from flawline.station import library
from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission
from flawline.station.plc.handshake import Handshake

OK, NG, ERROR = 1, 2, 3
STRICT, LAX, UNKNOWN = 1, 2, 9
PATIENCE = 60


class Cell(Line):
    """A real line and its handshake, with a camera that shows `scene`, and gates that hold up parts and recipes."""

    def __init__(self, model, station_settings, scene):
        self.scene, self.submitted = scene, []
        self.inspecting, self.loading = threading.Event(), threading.Event()
        self.release()
        super().__init__(model, station_settings)
        self.grab = lambda: self.scene
        open_recipe = self.library.open
        self.library.open = lambda *values: self.loading.wait() and open_recipe(*values)
        self.plc = Handshake(self, deadline_seconds=PATIENCE)

    def _inspect(self, *values):
        self.inspecting.wait()
        return super()._inspect(*values)

    def submit(self, part, wait=False):
        self.submitted.append(part)
        answer = super().submit(part, wait)
        if callable(part.image):
            part.frame.exception(PATIENCE)  # The belt moves on only once the frame is taken.
        return answer

    def release(self):
        self.inspecting.set()
        self.loading.set()

    def close(self):
        self.release()
        super().close()


@pytest.fixture(scope="module")
def scenes(plates):
    """A good plate, and one with a hole too many, which only the lax recipe tolerates."""
    return plates((330, 240, 25)), plates((330, 240, 25), holes=(*HOLES, (0, 0, 3)))


@pytest.fixture
def start(plate_file, scenes, tmp_path, monkeypatch):
    """Start a cell on a data folder. Each model is read only once, so that a restart is quick."""
    shutil.copy(plate_file, tmp_path / "m.flaw")
    (lax := tmp_path / "lax.toml").write_text("models = ['m.flaw']\n[[limit]]\nmax_count = 1")
    for name in ("load", "_load_and_warm_up"):
        monkeypatch.setattr(library, name, functools.cache(getattr(library, name)))

    def started(folder=tmp_path / "data"):
        return Cell(plate_file, StationSettings(data_dir=str(folder), recipes=(str(lax),), queue=3), scenes[0])

    return started


@pytest.fixture
def result(wait_for):
    """Wait for ResultValid, acknowledge it with Trigger left as it is, and return the part's id and verdict."""

    def take(cell):
        taken = wait_for(lambda: (outputs := cell.plc.read()).result_valid and outputs.result)
        cell.plc.write(result_ack=True)
        cell.plc.write(result_ack=False)
        return taken.part_id, taken.verdict

    return take


def choose_on_page(cell, number):
    cell.selection.change(lambda _: cell.library.open(number), "chosen")


def test_no_bad_part_is_ok_and_ready_is_never_down_without_an_alarm(start, scenes, wait_for, result, tmp_path):
    good, pierced = scenes

    class Plant(RuleBasedStateMachine):
        """A PLC that keeps to no order, an operator, and a station that is slow and restarts."""

        def __init__(self):
            super().__init__()
            self.folder = tempfile.mkdtemp(dir=tmp_path)
            self.cell = start(self.folder)
            self.signals = {"trigger": False, "result_ack": False, "part_id": 0, "recipe": 0}
            self.last_asked, self.truth = STRICT, {}

        def write(self, **signals):
            self.signals |= signals
            self.cell.plc.write(**signals)

        def next_part(self, is_pierced, recipe):
            self.truth[part_id := len(self.truth) + 1] = NG if is_pierced and recipe != LAX else OK
            return part_id

        @rule(is_pierced=st.booleans(), acknowledge=st.booleans())
        def trigger(self, is_pierced, acknowledge):
            self.write(trigger=False, result_ack=acknowledge)
            recipe = self.signals["recipe"] or self.last_asked or self.cell.plc.read().recipe
            self.cell.scene = pierced if is_pierced else good
            self.write(trigger=True, result_ack=False, part_id=self.next_part(is_pierced, recipe))
            self.cell.scene = good

        @rule(signal=st.sampled_from([{"trigger": False}, {"result_ack": True}, {"result_ack": False}]))
        def set_signal(self, signal):
            self.write(**signal)

        @rule()
        def write_cyclically(self):
            self.write(**self.signals)

        @rule(number=st.sampled_from([0, STRICT, LAX, UNKNOWN]))
        def ask_for_recipe(self, number):
            if number not in (0, self.signals["recipe"]):
                self.last_asked = None if number == UNKNOWN else number
            self.write(recipe=number)

        @precondition(lambda self: self.cell.loading.is_set())
        @rule(number=st.sampled_from([STRICT, LAX]))
        def switch_on_page(self, number):
            choose_on_page(self.cell, number)
            self.last_asked = number

        @rule()
        def wait_behind_a_slow_part(self):
            self.cell.inspecting.clear()
            self.cell.submit(Submission(good, "upload"))

        @rule()
        def load_slowly(self):
            self.cell.loading.clear()

        @rule()
        def catch_up(self):
            self.cell.release()
            for part in self.cell.submitted:
                part.answer.result(PATIENCE)
            wait_for(lambda: not any("being loaded" in alarm for alarm in self.cell.alarms()))
            if self.last_asked:
                assert self.cell.plc.read().recipe == self.last_asked

        @rule(first=st.sampled_from(["reads", "writes", "writes a trigger that it raised during the outage"]))
        def restart(self, first):
            self.cell.close()
            self.cell = start(self.folder)
            if self.signals["recipe"] in (STRICT, LAX):
                self.last_asked = self.signals["recipe"]
            if first == "reads":
                self.cell.plc.read()
            elif first != "writes":
                self.signals |= {"trigger": True, "part_id": self.next_part(True, STRICT)}
            self.write(**self.signals)

        @invariant()
        def a_verdict_is_its_parts_own(self):
            taken = self.cell.plc.read().result
            assert taken.verdict in (0, ERROR, self.truth.get(taken.part_id))

        @invariant()
        def ready_is_down_only_with_an_alarm(self):
            alarms_before = self.cell.alarms()
            outputs = self.cell.plc.read()
            assert outputs.ready or (outputs.alarm and alarms_before + self.cell.alarms())
            assert not outputs.ready or self.signals["recipe"] in (0, outputs.recipe)

        def teardown(self):
            """Whatever went before, a PLC that keeps to the manual gets a good part passed."""
            with closing(self.cell):
                self.catch_up()
                self.a_verdict_is_its_parts_own()
                self.write(trigger=False, result_ack=False, recipe=0)
                self.write(result_ack=True)
                assert self.cell.plc.read().ready
                self.trigger(is_pierced=False, acknowledge=False)
                assert result(self.cell) == (len(self.truth), OK)

    run_state_machine_as_test(
        Plant, settings=settings(max_examples=settings().max_examples // 2, stateful_step_count=25)
    )


def test_a_waiting_part_keeps_its_frame_its_recipe_and_its_id(start, scenes, result):
    with closing(start()) as cell:
        cell.inspecting.clear()
        cell.submit(Submission(scenes[0], "upload"))
        cell.scene = scenes[1]
        cell.plc.write(trigger=True, part_id=7)
        cell.scene = scenes[0]
        cell.plc.write(part_id=8)
        choose_on_page(cell, LAX)
        cell.release()
        assert result(cell) == (7, NG)
        assert [(answer["part_id"], answer["recipe"]) for answer in cell.records.page(2)] == [("7", 1), (None, 1)]


@pytest.mark.parametrize("asked", [(LAX, STRICT), (LAX, STRICT, 0), (LAX, UNKNOWN, STRICT), (LAX, STRICT, LAX, 0)])
def test_the_last_recipe_asked_for_comes_into_force(start, wait_for, asked):
    last = asked[-1] or asked[-2]
    with closing(start()) as cell:
        cell.loading.clear()
        for number in asked:
            cell.plc.write(recipe=number)
        cell.release()
        wait_for(lambda: cell.plc.read().ready)
    assert cell.recipe.number == last


@pytest.mark.parametrize("acknowledged", [False, True])
def test_a_trigger_that_is_held_across_restarts_takes_no_new_frame(start, scenes, result, acknowledged):
    with closing(start()) as cell:
        cell.scene = scenes[1]
        cell.plc.write(trigger=True, part_id=2)
        assert not acknowledged or result(cell) == (2, NG)
    start().close()
    with closing(start()) as cell:
        assert cell.plc.read().ready
        cell.plc.write(trigger=True, part_id=2)
        assert cell.submitted == [] if acknowledged else result(cell) == (2, ERROR)
        cell.plc.write(trigger=False)
    with closing(start()) as cell:
        assert cell.plc.read().ready
        cell.plc.write(trigger=True, part_id=3)
        assert result(cell) == (3, OK)


def test_alarms_say_why_ready_is_down_and_are_logged_with_refusals_and_changes(start, result, wait_for, caplog):
    caplog.set_level(logging.INFO, "flawline")
    with closing(start()) as cell:
        cell.plc.write(recipe=STRICT)
        choose_on_page(cell, LAX)
        (alarm,) = cell.not_ready()
        assert alarm.startswith("the PLC asks for recipe 1, but recipe 2 was chosen")
        cell.plc.write(trigger=True, part_id=5)
        assert result(cell) == (5, ERROR)
        choose_on_page(cell, STRICT)
        assert cell.plc.read().ready and cell.alarms() == []
        cell.plc.write(recipe=UNKNOWN)
        wait_for(lambda: "recipe 9: does not exist" in cell.not_ready()[0])
    expected = [
        "Recipe 2, 'lax', is in force (chosen)",
        f"Alarm raised: {alarm}",
        "Submission refused (result 1 from plc",
    ]
    expected += ["Recipe 1, 'plate', is in force (chosen)", f"Alarm cleared: {alarm}", "The PLC asks for recipe 9"]
    assert [entry for line in caplog.messages for entry in expected if line.startswith(entry)] == expected


def test_the_very_first_trigger_takes_no_frame_if_it_was_raised_during_a_restart(start, result):
    with closing(start()) as cell:
        assert cell.plc.read().ready
    with closing(start()) as cell:
        cell.plc.write(trigger=True, part_id=1)
        assert result(cell) == (1, ERROR)
