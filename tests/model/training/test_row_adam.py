import torch

from gace_core.model.rankers.fields import id_table
from gace_core.model.training.row_adam import RowAdam


def test_its_steps_are_those_of_sparse_adam():
    torch.manual_seed(0)
    ours, theirs = id_table(50, 4), id_table(50, 4)
    row_adam, sparse_adam = (
        RowAdam(ours.weight, 0.01),
        torch.optim.SparseAdam([theirs.weight], 0.01),
    )
    for number in range(1, 30):
        ids, target = torch.randint(40, (20,)), torch.randn(20, 4)
        for table in (ours, theirs):
            (table(ids) - target).square().sum().backward()
        row_adam.step(*row_adam.gradient(), number)
        sparse_adam.step()
        sparse_adam.zero_grad()
    assert ours.weight[1:40].all()
    torch.testing.assert_close(ours.weight, theirs.weight)
