"""Which side a prompt is on. A prompt is known here only by its `prompt_key`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

TEST_FRACTION = 0.03
# More train prompts than the configs together can borrow.
_SAFE_TRAIN = 5


@dataclass
class Sides:
    """A prompt is in test if its key is low, unless `fixed` says where it is.

    `halves` does the same for the half of test that the sft and gen splits hold.
    """

    test_fraction: float
    fixed: dict[int, bool] = field(default_factory=dict)
    halves: dict[int, bool] = field(default_factory=dict)
    default_to_train: bool = False
    borrowed: int = 0

    def is_test(self, key: int) -> bool:
        return self.fixed.get(key, not self.default_to_train and key < self.test_fraction * 2**64)

    def in_half(self, key: int) -> bool:
        return self.halves.get(key, key % 2 == 0)

    def fill(self, configs: Mapping[str, Iterable[int]]) -> dict[str, set[int]]:
        """Move as few prompts as it takes to leave no split of any config empty.

        Each config's keys are read only until it is known to be safe. Returns those that were read.
        """
        seen = {name: self._enough(keys) for name, keys in configs.items()}
        for keys in sorted(seen.values(), key=len):
            if len(keys) > 1 and all(map(self.is_test, keys)):
                self._move(max(keys), test=False)
            for key in sorted(keys):
                if sum(map(self.is_test, keys)) >= 2:
                    break
                spare = all(any(k != key and not self.is_test(k) for k in o) for o in seen.values() if key in o)
                if spare and not self.is_test(key):
                    self._move(key, test=True)
        for keys in seen.values():
            test = [key for key in keys if self.is_test(key)]
            if test and not any(map(self.in_half, test)):
                self.halves[min(test)] = True
        return seen

    def _move(self, key: int, test: bool) -> None:
        self.fixed[key] = test
        self.borrowed += 1

    def _enough(self, keys: Iterable[int]) -> set[int]:
        train: set[int] = set()
        test: set[int] = set()
        has_half = False
        for key in keys:
            (test if self.is_test(key) else train).add(key)
            has_half = has_half or (key in test and self.in_half(key))
            if len(train) >= _SAFE_TRAIN and len(test) >= 2 and has_half:
                break
        return train | test
