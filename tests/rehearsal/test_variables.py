"""The hook reads a running function's variables, and leaves no trace in it."""

import sys

from expt.hook._expt_hook.hurry import value_stack


def callers_variables():
    return value_stack.variables(sys._getframe(1))


def test_what_locals_gave_the_program_stays_as_it_was():
    def train(rate):
        settings = locals()
        step = 3
        return settings, callers_variables()["step"] - step

    assert train(0.1) == ({"rate": 0.1}, 0)


def test_shared_variables_are_read_and_those_without_a_value_left_out():
    outer = 1

    def train(argument):
        found = callers_variables()
        later, plain = 3, 4
        return found, lambda: (outer, argument, later), plain

    assert train(2)[0] == {"outer": 1, "argument": 2}
