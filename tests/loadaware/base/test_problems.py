import logging

from loadaware.base.findings import Finding
from loadaware.base.problems import Problems


def logged(caplog, *moments):
    caplog.set_level(logging.INFO, "loadaware")
    states = iter(moments)
    problems = Problems(lambda: next(states))
    assert [problems.findings() for _ in moments] == list(moments)
    return [(record.levelname, record.getMessage()) for record in caplog.records]


def test_a_fault_is_logged_when_it_begins_and_ends_however_its_wording_changes(caplog):
    first, later = Finding("query", False, "3 nodes", "Scrape them"), Finding("query", False, "4 nodes", "Or else")
    assert logged(caplog, [first], [later], [Finding("query", True, "fine")], []) == [
        ("WARNING", "3 nodes. Scrape them"),
        ("INFO", "no longer so: 4 nodes"),
    ]


def test_faults_of_one_check_are_told_apart_by_subject(caplog):
    cpu, memory = (Finding("query", False, "no samples", subject=subject) for subject in ("cpu", "memory"))
    assert [level for level, _ in logged(caplog, [cpu], [cpu, memory], [memory])] == ["WARNING", "WARNING", "INFO"]


def test_a_note_that_becomes_a_fault_is_logged_again(caplog):
    note, fault = (Finding("eviction", ok, "stopped", "Add nodes") for ok in (True, False))
    assert [level for level, _ in logged(caplog, [note], [note], [fault])] == ["INFO", "WARNING"]
