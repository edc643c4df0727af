"""The campaign's method: ERM that logs which runs it trains, and hangs when it is told to.

`CONTROL` names a folder that the campaign reads and writes. `PACE` is a pause after each step.
"""

import os
import time
from pathlib import Path

from torch import Tensor

from study.methods.batch import Batch
from study.methods.erm import Erm


class Witness(Erm):
    is_logged = False

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        control = Path(os.environ["CONTROL"])
        if not self.is_logged:
            self.is_logged = True
            with (control / "trained").open("a") as log:
                for member in self.stack.members:
                    log.write(f"{member.settings.width} {member.settings.lr} {member.seed}\n")
        (control / f"worker-{os.getpid()}").touch()
        # With `exists`, the file would count as an input of this code.
        if os.access(control / f"hang-{os.getpid()}", os.F_OK):
            time.sleep(10**6)
        time.sleep(float(os.environ.get("PACE", 0)))
        return super().loss(batch)
