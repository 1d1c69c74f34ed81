"""What is kept between nights, in the state folder. It holds summaries and verdicts, never rows.

A night lists each source's parts (`file_index`), and plans its `window`. A `manifest` says which parts hold each day.
With the `fingerprints` of the settings it keys the `cache`, so that `incremental` reads only what has changed. The
night's `run_record` keeps the manifests, by which `input_files` tells the gate whether the logs are still the same.
`runs` and `outbox` store those records, through `storage`.
"""
