"""From a study file to runs and stacks. Every mistake is found here, before Ray starts."""
