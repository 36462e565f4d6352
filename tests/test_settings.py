from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridgecore import BridgecoreError
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.modalities.domains import SIDES, Domain, Task
from bridgecore.modalities.vectors import Vectors
from bridgecore.recipes import methods
from bridgecore.settings import build, describe, override, seconds
from bridgecore.training.recipe import Recipe


@pytest.fixture(scope="module")
def data(synthetic):
    return reveal(open_store(synthetic()), 0.5)


@pytest.mark.parametrize("method", methods())
def test_recipes_survive_being_stored(method, data):
    pictures = Task(dict.fromkeys(SIDES, Domain("uint8", (32, 32, 3))), (1, 1), (1, 1))
    recipe = methods()[method].recipe(
        data if Vectors().is_among(methods()[method].takes) else replace(data, task=pictures)
    )
    assert build(Recipe, describe(recipe)) == recipe


def test_overrides_take_text_and_swap_components(data):
    changes = {"optimiser.lr": "1e-4", "process.beta_d": "3", "process": "vp", "flip": "False"}
    recipe = override(methods()["paired"].recipe(data), changes)
    assert (recipe.optimiser.lr, recipe.flip) == (1e-4, False)
    assert describe(recipe.process) == {"name": "vp", "beta_min": 0.1, "beta_d": 3.0}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("network.widht", "8", "did you mean 'network.width'"),
        ("optimizer.lr", "1", "did you mean 'optimiser'"),
        ("lr", "1", "did you mean 'optimiser.lr'"),
        ("terms.pair.batch", "1", "did you mean 'terms.pairs'"),
        ("process", "brownain", "did you mean 'brownian'"),
        ("network.width", "1.5", "network.width must be a whole number"),
        ("optimiser.lr", "nan", "optimiser.lr must be at least"),
        ("optimiser.lr", "inf", "optimiser.lr must be a number"),
        ("solver.eta", "2", "at most 1"),
        ("crop.x", "1", "has no parts"),
    ],
)
def test_bad_overrides_are_named(data, key, value, message):
    with pytest.raises(BridgecoreError, match=message):
        override(methods()["paired"].recipe(data), {key: value})


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_durations_add_up(hours, minutes, rest):
    assert seconds(f"{hours}h {minutes}m{rest}s") == 3600 * hours + 60 * minutes + rest
    assert seconds(str(rest)) == rest


@given(st.text("0123456789.smhx- ", max_size=12))
def test_any_other_duration_is_positive_or_refused(text):
    try:
        assert seconds(text) > 0
    except BridgecoreError as error:
        assert "duration" in str(error)  # noqa: PT017
