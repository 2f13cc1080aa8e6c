import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_clm.methods.splits import make_group_folds


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([None, *"abcde"]), max_size=30), st.integers(2, 6))
def test_make_group_folds_holds_each_group_out_once(groups, count):
    splits = make_group_folds(groups, count)
    group_count = groups.count(None) + len(set(groups) - {None})
    assert len(splits) == (min(count, group_count) if group_count > 1 else 0)
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(groups)))
        assert {groups[i] for i in train} & {groups[i] for i in test} <= {None}
    if splits:
        assert sorted(np.concatenate([fold.test for fold in splits])) == list(range(len(groups)))


def test_make_group_folds_is_balanced_and_seeded():
    def list_test_indices(seed):
        return [fold.test.tolist() for fold in make_group_folds([None] * 11, 3, seed)]

    assert sorted(map(len, list_test_indices(0))) == [3, 4, 4]
    assert list_test_indices(0) == list_test_indices(0) != list_test_indices(1)
