"""Random combinations of opegate's features, checked against brute force and against each other.

A seed gives one small study. Its figures must equal the oracle's, and must not depend on how its rows are stored,
ordered or batched, on which other candidates are present, or on whether nights worked them out a day at a time.

    study.py       what a seed draws: the kind of log, the features, the policies and the decisions
    policies.py    each policy's exact probabilities, and the forms in which a config can describe it
    oracle.py      the figures that the manual promises, in plain Python that shares no code with opegate
    project.py     the study as a user would have it: rows, events and a config
    registry.py    a candidate as a registered model that is retrained
    storage.py     the ways to save those rows
    nights.py      the same study as nights, while files arrive, change and go
    properties.py  what must hold

`python -m tests.combinations --help` shows how to run many seeds, and how to cut a failing one down.

To add a feature, name it in `study.FEATURES`, write its keys and columns in `project.py`, and give its effect, if it
has one, in `oracle.py`. A new kind of candidate is an entry in `policies.FORMS`, and a new way to store the same rows
belongs in `storage.py`. Each choice has a random stream of its own, so additions leave a seed's other choices alone.
"""
