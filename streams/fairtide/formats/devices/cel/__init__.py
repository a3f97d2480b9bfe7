"""The CEL selectors of device classes and resource claims, as kube-scheduler 1.34 evaluates them.

Callers need only `selector` and `facts`.

The library parses an expression, checks its types, and runs the standard functions on scalars. Its
own evaluator has no limit on cost, and can hold no quantity, version or map with a default. So
`evaluation` walks the tree, counting its steps and noting what it reads of the device.
"""
