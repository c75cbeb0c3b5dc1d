"""A `StateHistory` behaves like resolvelib's list of copied states."""

import random

import pytest

from accelpick.resolution.state_history import StateHistory


def list_items(pins, criteria):
    return list(pins.items()), list(criteria.items())


@pytest.mark.parametrize("seed", range(20))
def test_history_restores_the_items_and_order_of_copied_states(seed):
    generator = random.Random(seed)
    history, copies = StateHistory(), [({}, {})]
    for value in range(300):
        key = generator.choice("abcdefgh")
        operation = generator.choice(["push", "pop", "pin", "pin", "require"])
        if operation == "push":
            history.push_state()
            copies.append(tuple(map(dict, copies[-1])))
        elif operation == "pop" and len(copies) > 1:
            assert list_items(*history.pop()[:2]) == list_items(*copies.pop())
        for pins, criteria in (history[-1][:2], copies[-1]):
            if operation == "pin":
                pins.pop(key, None)
                pins[key] = value
            elif operation == "require":
                criteria.update({key: value})
        assert len(history) == len(copies)
        assert list_items(*history[-1][:2]) == list_items(*copies[-1])


def test_empty_history_raises_the_error_that_resolvelib_expects():
    history = StateHistory()
    del history[-1]
    with pytest.raises(IndexError):
        history.pop()
