"""The DVC stages. `python -m stages STAGE TASK` runs one."""
