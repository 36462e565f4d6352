"""All that only one paper's task needs. Nothing generic imports a task.

A task adds its parts to the tables that users' plugins use. `plugins.load_plugins` finds them by
their files' names: `benchmarks`, `losses`, `methods`, `metrics`, `networks`, `preparers`,
`sensors`, `simulations` and `teachers`.
"""
