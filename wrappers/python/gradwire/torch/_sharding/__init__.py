"""Fully sharded weights, as torch's parameters.

On the CPUs of one host they are plain tensors on shared memory. Anywhere else they are "scattered",
and have values only while their unit is gathered:

parameter.py   what such a parameter is, while it is gathered and while it is not
weights.py     units: gathering, dropping and writing them
calls.py       when that happens, in the forward and the backward pass
units.py       which parameters make up a unit

A sparse embedding's weight is a "table": a unit of its own, which is looked up and not gathered.

lookups.py     torch's embedding functions as the library's look-ups, with their gradients
batching.py    putting look-ups off, so that several share one exchange
rows.py        reading and writing a table a slice at a time
"""
