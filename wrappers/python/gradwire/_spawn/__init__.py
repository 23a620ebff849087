"""How `spawn` works. `gradwire run` starts and ends the ranks; this carries the call and its end.

The processes share files that have no name, so that none is left however they end:

- the call, which every rank reads;
- a reply for each rank: its result or its exception;
- the journal, to which ranks append their failures, one line of JSON each, as they happen.
"""
