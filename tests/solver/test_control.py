"""One deadline for the whole fit. The clock is a mock that moves only when a test moves it."""

import pytest
from oracle import chain_table, fit

from bcopt import Highs, UnprovedWarning, formulations, scores


def test_coefficients_count_against_the_limit(wait):
    def slow(data):
        wait(11)
        return scores.DiscreteCMI()(data)

    assert fit(formulations.tan(slow), solver=Highs(12)).solution_.status == "optimal"
    with pytest.warns(UnprovedWarning, match="time limit"):
        clf = fit(formulations.tan(slow), solver=Highs(10))
    assert (clf.solution_.status, len(clf.solution_.arcs)) == ("time_limit", 5)
    assert clf.solution_.timings["coefficients"] == 11


def test_slow_scores_are_given_up_soon_after_the_limit(wait):
    calls = []

    def slow(data, child, parents):
        wait(1)
        calls.append(child)
        return 0.0

    with pytest.warns(UnprovedWarning):
        model = fit(formulations.ban(slow), chain_table(names="abcdefgh"), solver=Highs(10))
    assert model.solution_.status == "unproved"
    assert len(calls) == 5 + 8  # half the time on all the sets, and then each node's smallest


def test_slow_stating_is_given_up_soon_after_the_limit(wait):
    stated = []

    def endless(m):
        while True:
            wait(1)
            stated.append(None)
            yield m.arc["a", "b"] <= 1

    with pytest.raises(TimeoutError, match="time_limit"):
        fit(formulations.tan().subject_to(endless), solver=Highs(10))
    assert len(stated) == 13


def test_a_search_that_runs_out_while_stating_keeps_what_it_has(wait):
    def slow_the_second_time(m):
        wait(100 * (m.start is not None))
        yield m.arc["a", "b"] <= 1

    def twice(formulation, task):
        first = task.solve(formulation)
        return [(task.solve(formulation, start=first), 1)]

    method = formulations.tan().subject_to(slow_the_second_time).set_params(search=twice)
    with pytest.warns(UnprovedWarning, match="time limit"):
        solution = fit(method).solution_
    assert (solution.label, solution.status) == ("solve 1", "time_limit")


def test_a_local_search_that_is_cut_short_keeps_its_latest_step():
    def two_steps_and_out(formulation, task):
        first = task.solve(formulations.naive_bayes(), "first")
        task.solve(formulation, "second", start=first)
        raise TimeoutError

    with pytest.warns(UnprovedWarning, match="time limit"):
        solution = fit(formulations.tan().set_params(search=two_steps_and_out)).solution_
    assert solution.label == "second"
