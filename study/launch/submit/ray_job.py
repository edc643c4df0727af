"""The program of a Ray job. It runs in the working folder that `bundle` packed."""

import json
import os
import shutil
import sys
from pathlib import Path

from study.core.identity import Identity
from study.launch.ray_tune.remote import JOB_CONFIG
from study.launch.submit.supervisor import has_sigterm, hold_back_sigterm, run_driver
from study.store.lock import is_locked


def main(save_seconds: float) -> int:
    hold_back_sigterm()
    sent, job = Path.cwd(), json.loads(Path("job.json").read_bytes())
    root = Path.home() / Path(job["dir"]).expanduser()
    folder = root / job["name"]
    if is_locked(folder):
        sys.exit(f"{folder} is being run by another job. Wait for it, or choose another name.")
    there, file = Identity.read(folder) or Identity(id=job["id"]), (folder / job["file"]).resolve()
    if there.id != job["id"] and there.origin and there.origin.file != str(file):
        sys.exit(
            f"{folder} holds another study of the same name. Give yours another name, or another "
            "--cluster-dir."
        )
    # Ray deletes the working folder, but the records name these files, as `study predict` needs.
    try:
        shutil.rmtree(folder / "sent-files", ignore_errors=True)
        shutil.copytree(sent / "sent-files", folder / "sent-files")
        there.model_copy(update={"id": job["id"]}).save(folder)
        (folder / job["cwd"]).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"{folder} cannot be written: {error.strerror}. Give another --cluster-dir.")
    os.chdir(folder / job["cwd"])
    os.environ["PYTHONPATH"] = os.pathsep.join([str(sent), os.environ.get("PYTHONPATH", "")])
    if job["tracking_uri"]:
        os.environ["MLFLOW_TRACKING_URI"] = job["tracking_uri"]
    # The driver sends the workers what they need, which is neither the data's files nor that URI.
    os.environ[JOB_CONFIG] = json.dumps(json.loads(os.environ[JOB_CONFIG]) | {"runtime_env": {}})
    arguments = [str(folder / job["file"]), f"--dir={root}", *job["flags"]]
    return run_driver(arguments, has_sigterm, save_seconds)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
