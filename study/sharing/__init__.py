"""Moves results between people: into a study, and out of it in one file that others can check.

`importing` finds a source. It passes a study to `study_runs`, and any other results, which
`foreign_rows` reads, to `foreign_runs`. `packs` writes and reads a pack, and `verifying` trains
some of its runs again.
"""
