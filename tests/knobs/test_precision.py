"""What a script's observed type means for its launch."""

import pytest

from expt.store.records import Observation
from tests.support import config_of


@pytest.mark.parametrize(
    ("asked", "seen", "failure", "notes"),
    [
        ("mixed", "float16", "", []),
        ("mixed", "bfloat16", "computes in bfloat16", []),
        ("bfloat16", None, "hides its type", []),
        ("float32", "float32", "", []),
        ("float32", "bfloat16", "", ["own_precision"]),
    ],
)
def test_another_type_fails_the_launch_unless_none_was_asked_for(asked, seen, failure, notes):
    config = config_of("workload=script", f"precision={asked}", "--", "true")
    (knob,) = (knob for knob in config.knobs() if knob.KEY == "precision.name")
    observation = Observation(1.0, "0", compute_dtype=seen)
    why = knob.why_invalid(observation) or ""
    assert failure in why and bool(why) == bool(failure)
    assert [note.code for note in knob.notes(observation)] == notes
