"""From tasks and their declared conflicts to the cheapest valid runs. Pure."""
