"""Submits a study as a job to Slurm or to Ray's jobs API, and follows that job.

`jobs` is the way in. `slurm_job`, `slurm_node` and `ray_job` are the programs that a job runs.
"""
