"""A Lance dataset that is overwritten and appended to in turn, and pylance's cleanup."""

import json
from functools import partial

from tests.benchmarks.copies import Copy
from tests.benchmarks.timing import Timing, python_peer, start_peer
from tests.benchmarks.workloads.workload import Contender, Workload
from tests.harness.store import Store
from tests.lance.datasets import Dataset, read, rows

_TUNED = {"LANCE_IO_THREADS": "256"}


class LanceVersions(Workload):
    keep = 10

    def __init__(self, versions: int) -> None:
        self.name, self._versions = f"lance-{versions}", versions

    def write(self, store: Store) -> None:
        dataset = Dataset(store)
        for n in range(self._versions):
            if n % 2:
                dataset.write(rows(n * 20), mode="append")
            else:
                dataset.write(rows(n * 20), max_rows_per_file=10)

    def read_back(self, store: Store) -> object:
        kept = range(self._versions - self.keep + 1, self._versions + 1)
        return [read(Dataset(store).open(version=number)) for number in kept]

    def url(self, store: Store) -> str:
        return str(Dataset(store).uri)

    @property
    def peers(self) -> dict[str, Contender]:
        return {
            "pylance": partial(self._clean_up, {}),
            "pylance, with 256 I/O threads": partial(self._clean_up, _TUNED),
        }

    def _clean_up(self, tuning: dict[str, str], copy: Copy) -> Timing:
        dataset = Dataset(copy.distant)
        variables = {**copy.distant.variables, **tuning}
        with start_peer(python_peer("lance_cleanup"), variables) as peer:
            return peer.run(json.dumps([dataset.uri, dataset.options, self.keep]))
