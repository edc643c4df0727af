"""Puts a user's code in force in a process that this code spawns, such as a data loader's.

`multiprocessing` runs the parent's main module first in such a process. While a training function
runs, this module stands in as the main one.
"""

import os
import pickle
from contextlib import ExitStack
from pathlib import Path

from study.core.user_code.run_folder import seeing_own_files

VARIABLE = "STUDY_SPAWNED_CODE"
"""It names a file that the parent has written, with its code and its `UsedFiles.link`."""

if __name__ == "__mp_main__":
    code, link = pickle.loads(Path(os.environ[VARIABLE]).read_bytes())
    for_good = ExitStack()
    for_good.enter_context(code.running())
    for_good.enter_context(seeing_own_files(code))
    code.files.join(link)
