from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

from napari_clm.core.voxel_budget import MAX_CONCURRENT_VOXELS, reserve_voxels


def reserve_and_release(voxel_count):
    with reserve_voxels(SimpleNamespace(count_voxels=lambda: voxel_count)):
        return voxel_count


def test_reserve_voxels_runs_oversized_volume_alone():
    oversized = SimpleNamespace(count_voxels=lambda: 2 * MAX_CONCURRENT_VOXELS)
    with ThreadPoolExecutor(2) as pool:
        with reserve_voxels(oversized):
            volume, image = (pool.submit(reserve_and_release, count) for count in (1, 0))
            assert image.result(timeout=30) == 0
            assert not wait([volume], timeout=0.05).done
        assert volume.result(timeout=30) == 1
