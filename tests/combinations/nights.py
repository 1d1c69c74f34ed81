"""A study's project as it lives from night to night: files arrive, change and go, and the config is edited."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, timedelta

from tests.combinations import project, storage
from tests.combinations.policies import FORMS
from tests.nights import START, Project


class LivingProject:
    def __init__(self, study, folder):
        self.study, self.folder, self.rng = study, folder, study.random("nights")
        rng = self.rng
        self.project = Project(folder)
        self.config = project.config(study, folder)
        self.config["window"]["days"] = rng.choice([2, 3])
        if "events" in study and rng.random() < 0.5:
            del self.config["rewards"]["revenue"]["events"]["max_silence"]
        self.store = "files" if "terminal" in study else rng.choice(["files", "files", "one file", "sqlite", "delta"])
        self.config["logs"] |= storage.DATABASE if self.store == "sqlite" else {"path": "logs"}
        storage.write_config(self.config, folder)

        self.suffix, self.times = rng.choice(storage.FILE_FORMATS), rng.choice(storage.UNAMBIGUOUS_TIMES)
        self.naming = rng.choice(["date={}/{}", "{}-{}"])
        filing_zone = rng.choice([study.zone, study.zone, UTC])
        self.story = [f"{self.store}, {self.naming}.{self.suffix} by {filing_zone}, {self.times} times"]

        runs = {"logs": storage.inseparable_rows(study, study.units)}
        runs["events"] = [[row] for row in project.event_rows(study)] if "events" in study else []
        self.schema = storage.frame(study, [row for run in runs["logs"] for row in run], self.times).schema
        self.pieces = defaultdict(list)  # rows, by their stream, their day, and whether they come "early" or "late"
        for stream, own in runs.items():
            for run in own:
                day = run[0]["time"].astimezone(filing_zone).date()
                self.pieces[stream, day, "late" if rng.random() < 0.1 else "early"] += run
        self.arrived = {}  # the path of each piece that is there

    def run_night(self, day):
        """The night's result, after that day's punctual files have arrived."""
        for piece in self.pieces:
            if piece[1] <= day and piece[2] == "early" and piece not in self.arrived:
                self._write(piece)
        self.change(day)
        self.story.append(f"night of {day}")
        number = (day - START).days
        return self.project.night(number, now=self.study.local(self.study.days[-1] + timedelta(3)))

    def gate_answers(self, candidate, day):
        """Whether that night's verdict still stands."""
        number = (day - START).days
        return self.project.gate(candidate, on=number + 1, about=number) in ("launch", "hold", "reject", "invalid")

    def change(self, day):
        """Make one change, or sometimes none."""
        arrivals = [self._late_file] * 3 + [self._misfiled, self._file_of_tomorrow]
        edits = [self._rewritten_file, self._deleted_file, self._edited_config, self._edited_config]
        if happened := self.rng.choice([*arrivals, *edits, self._other_candidate, self._edited_policy])(day):
            self.story.append(happened)
        storage.write_config(self.config, self.folder)

    def _path(self, stream, day, name):
        return self.folder / stream / f"{self.naming.format(day, name)}.{self.suffix}"

    def _write(self, piece, path=None):
        is_new = piece not in self.arrived
        self.arrived[piece] = path or self.arrived.get(piece) or self._path(*piece)
        rows = storage.frame(self.study, self.pieces[piece], self.times)
        if piece[0] == "events":
            storage.write_file(rows, self.arrived[piece])
        elif self.store == "files":
            storage.write_file(storage.retyped(self.study, rows, self.rng), self.arrived[piece])
        elif self.store == "delta" and is_new:
            rows.cast(self.schema).write_delta(self.folder / "logs", mode="append")
        else:
            self._write_whole_table()

    def _write_whole_table(self):
        rows = [row for piece in self.arrived if piece[0] == "logs" for row in self.pieces[piece]]
        table = storage.frame(self.study, rows, self.times).cast(self.schema)
        if self.store == "one file":
            storage.write_file(table, self.folder / "logs" / f"all.{self.suffix}")
        elif self.store == "delta":
            table.write_delta(self.folder / "logs", mode="overwrite")
        else:
            storage.write_database(table, self.folder)

    def _late_file(self, day, is_misfiled=False):
        waiting = [piece for piece in self.pieces if piece not in self.arrived and piece[1] <= day]
        if not waiting:
            return None
        stream, own_day, _ = piece = self.rng.choice(waiting)
        self._write(piece, self._path(stream, own_day + timedelta(2), "moved") if is_misfiled else None)
        return f"{stream} of {own_day} arrive" + (" under a later date" if is_misfiled else "")

    def _misfiled(self, day):
        return self._late_file(day, is_misfiled=True)

    def _file_of_tomorrow(self, day):
        return self._late_file(day + timedelta(1))

    def _rewritten_file(self, day):
        piece = self.rng.choice(list(self.arrived))
        self.pieces[piece] = [row for row in self.pieces[piece] if row["request"][-1] != "7"] or self.pieces[piece]
        self._write(piece)
        return f"{piece[0]} of {piece[1]} lose rows"

    def _deleted_file(self, day):
        late = [piece for piece in self.arrived if piece[2] == "late"]
        if not late:
            return None
        piece = self.rng.choice(late)
        path = self.arrived.pop(piece)
        if piece[0] == "events" or self.store == "files":
            path.unlink()
        else:
            self._write_whole_table()
        return f"late {piece[0]} of {piece[1]} are deleted"

    def _edited_config(self, day):
        config, rng = self.config, self.rng
        country, trained_once = rng.choice(["DE", "FR"]), "second" if "retrained" in self.study else "first"
        edits = [
            (config["window"], "days", 5 - config["window"]["days"]),
            (config["window"], "timezone", "Asia/Tokyo"),
            (config["rewards"]["revenue"], "winsorize_at", rng.choice([1, 2])),
            (config["logs"], "where", f"{config['logs'].get('where', 'true')} and country <> '{country}'"),
            (config["logs"], "user", False if config["logs"].get("user", True) else "request"),
            (config["candidates"].get(trained_once, {}), "trained_until", day - timedelta(1)),
            (config, "rewards", dict(reversed(config["rewards"].items()))),
        ]
        if canary := config["candidates"].get("canary"):
            edits += [(canary, "canary", canary["canary"] * 0.98), (canary, "canary_until", self.study.days[2])] * 2
        section, key, value = rng.choice(edits)
        section[key] = value
        return f"{key} = {list(value) if key == 'rewards' else value}"

    def _other_candidate(self, day):
        if "continuous" in self.study:
            return None
        if self.config["candidates"].pop("extra", None):
            return "a candidate goes"
        self.config["candidates"]["extra"] = FORMS["uniform"].keys(self.study, None, self.folder)
        return "a candidate comes"

    def _edited_policy(self, day):
        """Write a candidate's table or function anew, with the first two contexts swapped."""
        policy = self.rng.choice(self.study.candidates)
        if policy.form not in FORMS or policy is self.study.canary:
            return None
        first, second, *rest = policy.scores
        FORMS[policy.form].keys(self.study, replace(policy, scores=(second, first, *rest)), self.folder)
        return f"any files of {policy.name} change"
