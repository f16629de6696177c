import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from deepkac.core.ranks import rank, world_size


def test_a_process_group_of_the_users_own_is_left_alone():
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    try:
        assert (rank(), world_size()) == (0, 1)
    finally:
        dist.destroy_process_group()
