"""Delivering a night to MLflow, which has no transactions.

A run is first written under private tags, where no reader looks. Only then is the day settled, from what MLflow
holds: older runs step down before the new one gets its public tags. So a kill can leave a day without a current run
until the next delivery, but never with two, or with half of one. A night replaces only nights on the same logs.
"""

import html
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run

from ope.config.pipeline import Config
from ope.formatting import one_line
from ope.tasks.report.palette import GREY, PALETTE
from ope.tasks.services.mlflow import Connection, connect, is_private
from ope.tasks.state.run_record import RunRecord
from ope.tasks.tracking import registry, views
from ope.tasks.tracking.runs import REFERENCE, Contents, artifacts, contents
from ope.tasks.tracking.tags import (
    COLOUR,
    DATE,
    EMPTY,
    KIND,
    ORDER,
    ORIGIN,
    PROVISIONAL,
    SHOWN,
    SUBJECT,
    without_verdict,
)
from ope.tasks.tracking.trends import Trends

_NIGHTS_COMPARED = 50
# MLflow shows a page in a frame that no link can leave, so the address is text to copy.
_SUPERSEDED = """<!doctype html><meta charset="utf-8"><title>Superseded</title>
<body style="font: 16px system-ui, sans-serif; margin: 2em; overflow-wrap: anywhere"><h1>Superseded</h1>
<p>{words} The <b>Overview</b> tab above links to the new result, which is at this address:</p>
<p><code style="user-select: all">{link}</code></p>"""

_log = logging.getLogger(__name__)


def deliver(config: Config, night: RunRecord, report_html: str, *, superseded: bool = False) -> None:
    """Safe to repeat, and to call for nights in any order. Raises `ServiceError` when MLflow is down.

    `superseded` says that a later night is recorded, though MLflow may not have it yet.
    """
    Path(config.state).mkdir(parents=True, exist_ok=True)
    with FileLock(Path(config.state, "mlflow.lock")), connect(config) as mlflow:
        delivery, runs = _Delivery(config, mlflow, night), contents(night)
        shown = mlflow.runs({SHOWN: "true"})
        delivery.write(runs, _colours(runs, shown), report_html)
        others = delivery.ours([*shown, *delivery.newest_nights()])
        latest = not any(_outranks(run.data.tags, delivery.attempt) for run in others)
        rivals = delivery.take_over(shown) if latest else []
        delivery.settle(runs, latest)
        if latest:
            views.save_views(mlflow, night.result)
        if latest and not superseded and _may_hand_off(config, night):
            is_old = (night.finished.date() - (night.newest_logs or night.date)).days > config.gate.max_age_days
            alias = None if night.backfill or night.provisional or is_old else config.mlflow.launch_alias
            registry.hand_off(mlflow.client, night, alias, _disputed(night, rivals))


@dataclass(frozen=True)
class _Delivery:
    config: Config
    mlflow: Connection
    night: RunRecord

    @property
    def day(self) -> dict[str, str]:
        return {KIND: "night", DATE: str(self.night.date)}

    @property
    def order(self) -> str:
        return f"{self.night.date} {self.night.finished.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f} {self.night.attempt}"

    @property
    def attempt(self) -> dict[str, str]:
        flags = {EMPTY: self.night.empty, PROVISIONAL: self.night.provisional}
        origin = {ORIGIN: self.night.origin} if self.night.origin else {}
        return {ORDER: self.order} | origin | {key: "true" for key, flag in flags.items() if flag}

    def is_ours(self, run: Run) -> bool:
        """Whether it is on the same logs. A private database has one writer.

        The first release did not say. Its nights are taken for ours only where it ran, lest a trial replace them.
        """
        if not self.night.origin or is_private(self.config):
            return True
        origin = run.data.tags.get(ORIGIN)
        return bool(origin == self.night.origin) if origin else self.night.upgraded

    def ours(self, runs: Iterable[Run]) -> list[Run]:
        return list(filter(self.is_ours, runs))

    def write(self, runs: Sequence[Contents], colours: Mapping[str, str], report_html: str) -> None:
        earlier, client = self.mlflow.runs(self.day, deleted_too=True), self.mlflow.client
        written = {run.data.tags[SUBJECT] for run in earlier if _whole(run) and _order(run) == self.order}
        for run in (run for run in runs if run.subject not in written):
            private = self.day | self.attempt | {SUBJECT: run.subject, COLOUR: colours[run.subject]}
            run_id, now = self.mlflow.start(run.name, run.tags | private), time.time_ns() // 1_000_000
            metrics = [Metric(key, value, now, step) for key, value, step in run.metrics]
            client.log_batch(run_id, metrics, [Param(*pair) for pair in run.parameters.items()], synchronous=True)
            # The default table's one wide column is for data sets. It shows this one as "reason (date)".
            client.log_inputs(run_id, [DatasetInput(Dataset(run.why, str(self.night.date), "ope", "{}"))])
            with TemporaryDirectory() as folder:
                for name, text in artifacts(self.night, run, report_html).items():
                    Path(folder, name).write_text(text, encoding="utf-8")
                client.log_artifacts(run_id, folder)
            client.set_terminated(run_id)

    def newest_nights(self) -> list[Run]:
        """Production's rows. Each is its night's first run, so it is there even if a kill left no night shown."""
        query = f"tags.`{SUBJECT}` = '{REFERENCE}' and attributes.status = 'FINISHED'"
        ids, by_order = [self.mlflow.experiment.experiment_id], [f"tags.`{ORDER}` DESC"]
        return list(self.mlflow.client.search_runs(ids, query, max_results=_NIGHTS_COMPARED, order_by=by_order))

    def take_over(self, shown: Sequence[Run]) -> list[Run]:
        """Earlier nights step down. Those on other logs stay and are returned, unless these logs are production's."""
        is_production = self.night.origin == self.config.mlflow.production_logs
        rivals = []
        for run in shown:
            if not (is_production or self.is_ours(run)):
                rivals.append(run)
            elif _order(run) != self.order:
                self.mlflow.tag(run, _latest(run.data.tags, False))
        return rivals

    def settle(self, runs: Sequence[Contents], latest: bool) -> None:
        """Leave only the runs of the day's newest attempt. So a candidate that it renamed or dropped goes too."""
        of_the_day = self.ours(self.mlflow.runs(self.day, deleted_too=True))
        whole = sorted(filter(_whole, of_the_day), key=lambda each: (_order(each), _active(each), each.info.run_id))
        newest = _order(whole[-1])
        winners = {run.data.tags[SUBJECT]: run for run in whole if _order(run) == newest}
        trends, withdrawn = Trends(self.mlflow, self.night.origin, self.is_ours), []
        for old in filter(_active, of_the_day):
            winner = winners.get(old.data.tags[SUBJECT])
            if old is not winner and _order(old) <= newest:
                if "candidate" in old.data.tags:
                    trends.withdraw(old, winner)
                    withdrawn.append(old.data.tags[SUBJECT])
                self._supersede(old, winner or whole[-1])
        published = []
        for run in runs if newest == self.order else ():
            if _active(winner := winners[run.subject]):
                self.mlflow.tag(winner, run.public | _latest(run.public, latest))
                published += [winner] if run.public else []
        trends.add(published, withdrawn)

    def _supersede(self, old: Run, new: Run) -> None:
        """It goes to MLflow's deleted runs, where links still lead, so it must no longer show its verdict."""
        link, words = views.report_link(self.config, new), f"The night of {self.night.date} was run again."
        tags = without_verdict(old.data.tags, "superseded", f"{words} See [the new result]({link}).")
        self.mlflow.tag(old, _latest(old.data.tags, False) | tags | {"superseded_by": new.info.run_id})
        with suppress(OSError):  # Its files may be in the state folder of a machine that is gone.
            page = _SUPERSEDED.format(words=words, link=html.escape(link))
            self.mlflow.client.log_text(old.info.run_id, page, "report.html")
        self.mlflow.client.delete_run(old.info.run_id)


def _may_hand_off(config: Config, night: RunRecord) -> bool:
    """Once production's logs are declared, a night on any others is a trial, and leaves the registry alone."""
    if config.mlflow.production_logs in (None, night.origin):
        return True
    message = f"This night read {night.origin}, which is not mlflow.production_logs, so it counts as a trial."
    _log.warning("%s", one_line(message))
    return False


def _disputed(night: RunRecord, rivals: Sequence[Run]) -> set[str]:
    """The candidates that some night on other logs does not launch in this very version."""
    launches = {
        (_order(run), run.data.tags["candidate"], run.data.params.get("candidate_version"))
        for run in rivals
        if run.data.tags.get("verdict") == "launch"
    }
    versions = night.candidate_versions.items()
    return {name for name, version in versions for run in rivals if (_order(run), name, version) not in launches}


def _colours(runs: Sequence[Contents], shown: Sequence[Run]) -> dict[str, str]:
    """By subject. Each keeps the colour that it has, and a newcomer gets the one that is least in use."""
    had = {run.data.tags[SUBJECT]: run.data.tags.get(COLOUR, GREY) for run in shown}
    colours = {run.subject: had[run.subject] for run in runs if run.subject in had} | {REFERENCE: GREY}
    for run in runs:
        in_use = [*colours.values(), *had.values()]
        colours.setdefault(run.subject, min(PALETTE, key=in_use.count))
    return colours


def _outranks(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """The later day does, if it was over. Between a night with logs and a later empty one, the one run last does."""
    if (PROVISIONAL in one) != (PROVISIONAL in other):
        return PROVISIONAL in other
    earlier, later = sorted((one, other), key=lambda tags: tags[ORDER])
    if EMPTY in later and EMPTY not in earlier:
        return one[ORDER].partition(" ")[2] > other[ORDER].partition(" ")[2]
    return one[ORDER] > other[ORDER]


def _latest(tags: Mapping[str, str], latest: bool) -> dict[str, str]:
    return dict.fromkeys([SHOWN, "latest"] if "candidate" in tags else [SHOWN], str(latest).lower())


def _order(run: Run) -> str:
    return str(run.data.tags[ORDER])


def _whole(run: Run) -> bool:
    return bool(run.info.status == "FINISHED")


def _active(run: Run) -> bool:
    return bool(run.info.lifecycle_stage == "active")
