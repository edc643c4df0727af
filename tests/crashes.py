"""Methods that hang or crash at one value of `weight_decay`, as a user's file."""

import ctypes
import re

from study.methods.erm import Erm


class Broken(Erm):
    def loss(self, batch):
        decays = self.stack.per_run("weight_decay")
        if batch.step == 3 and (decays == 1).any():
            # This never releases Python's global lock, so no other thread can run.
            re.match(r"(a+)+b", "a" * 100)
        if batch.step == 3 and (decays == 2).any():
            ctypes.string_at(0)
        return super().loss(batch)
