"""Moves results between people: into a study, and out of it in one file that others can check.

`importing` finds a source. It passes a study to `study_runs`, and any other results to
`foreign_runs`: `foreign_rows` reads their text, and `foreign_values` what it means. `packs` writes
and reads a pack, and `verifying` trains some of its runs again.
"""
