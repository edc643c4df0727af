"""Turns a study file into runs and stacks. Every mistake is found here, before Ray starts.

`plan` calls these steps in order, and no step imports a later one:

1. `study_file` reads and validates the file, and gives a `Spec`.
2. `data_cells` reads the data for each value of the data axes.
3. `configurations` combines data with a method's settings, using `method_settings` and `cost`.
4. `spaces` describes the search of a tuned cell, and `space_checks` validates it.
5. `cells` applies steps 2 to 4 to every cell of the study.
6. `warnings` lists what the user should know about those cells.

`stacks` then packs a plan's runs for the hardware, and `outline` summarises the work that is left.
`changes` says why a cell that had results trains again.
`kinds` finds the class that a `kind` names, `selection_rule` and `display_names` check the keys
`select` and `names`, and `schema` describes study files for editors.
"""
