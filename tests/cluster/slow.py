"""A user's method that logs each step. It is slow while its folder of switches has `slow`."""

import os
import time
from pathlib import Path

from study.methods.erm import Erm


class Slow(Erm):
    def loss(self, batch):
        control = Path(os.environ["CONTROL"])
        with (control / "steps").open("a") as log:
            log.writelines(
                f"{self.settings.width} {member.seed} {batch.step} {os.getpid()}\n"
                for member in self.stack.members
            )
        if (control / "slow").exists():
            time.sleep(0.5)
        return super().loss(batch)
