"""Feed a PyTorch `DataLoader` with ranks, workers, epochs and a resume. It needs `pip install torch`.

Every worker of every rank gets the same number of batches, so all ranks take the same number of steps.
"""

from collections.abc import Iterator
from itertools import islice

import torch
from mixed_batches import mixed_batches
from shop import shop
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pyiceberg_planutil import ScanPlan, plan_scan

RANKS, WORKERS, BATCH_ROWS = 2, 2, 25


class Batches(IterableDataset):
    """One rank's batches of one epoch, without the first `done`."""

    def __init__(self, plan: ScanPlan, rank: int, epoch: int, done: int) -> None:
        self.plan, self.rank, self.epoch, self.done = plan, rank, epoch, done

    def __iter__(self) -> Iterator[torch.Tensor]:
        # The loader asks its workers in turn, from the first. So after a resume, the first takes the turn that is next.
        turn = (get_worker_info().id + self.done) % WORKERS
        own_done = len(range(turn, self.done, WORKERS))
        worker, workers = self.rank * WORKERS + turn, RANKS * WORKERS
        batches = mixed_batches(self.plan, BATCH_ROWS, epoch=self.epoch, worker=worker, workers=workers, done=own_done)
        for batch in batches:
            yield torch.tensor(batch["order"].to_numpy())


def loader(plan: ScanPlan, rank: int, epoch: int, done: int = 0) -> DataLoader:
    return DataLoader(Batches(plan, rank, epoch, done), batch_size=None, num_workers=WORKERS)


if __name__ == "__main__":
    with shop() as catalog:
        # Each rank of a real job plans for itself: give them all the same snapshot_id.
        plan = plan_scan(catalog.load_table("shop.orders").scan("amount > 0"))
        for epoch in range(2):
            steps = [sum(1 for _ in loader(plan, rank, epoch)) for rank in range(RANKS)]
            print(f"Epoch {epoch}: the ranks took {steps} steps")

        resumed = [*islice(loader(plan, rank=0, epoch=2), 5), *loader(plan, rank=0, epoch=2, done=5)]
        is_same = torch.equal(torch.cat(resumed), torch.cat(list(loader(plan, rank=0, epoch=2))))
        print("A resume after 5 steps gives the same batches:", is_same)
