import numpy as np
import pytest

from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import Landmarks


@pytest.mark.parametrize("points", [np.zeros((4, 4)), np.zeros(4), np.zeros((2, 2, 2)), [["a", 1]]])
def test_landmarks_at_refuses_other_shapes(points):
    with pytest.raises(ClmError, match="points must"):
        Landmarks.at(points)
