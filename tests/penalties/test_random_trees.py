"""Random expressions over all atoms and operations. POLARFIT_TREES sets how many."""

import os

import numpy as np
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from oracles import tree
from properties import assert_pipeline


@seed(0)
@settings(max_examples=int(os.environ.get("POLARFIT_TREES", 25)), deadline=None, database=None, phases=[Phase.generate])
@given(st.data(), st.integers(0, 2**32), st.integers(2, 6))
def test_random_tree(data, numbers, dim):
    rng = np.random.default_rng(numbers)
    assert_pipeline(tree(lambda options: data.draw(st.sampled_from(options)), rng, dim, depth=4), rng)
