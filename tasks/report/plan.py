"""A plan in words, in the terminal and as a page."""

from collections.abc import Iterator

from ope.formatting import ABSENT, counted, figure, one_line, percent
from ope.planning.plan import CandidatePlan, Option, Plan
from ope.tasks.report import tables, templates, terminal, wording
from ope.tasks.report.tables import Cell, Table

_YEAR = 365
COSTS = (
    "A cost is the total of {reward} that is given up, and a negative one is a gain. Rows and days count from "
    "the change, but today's include the present ones. Exploration changes the policy to beat; a canary does not."
)


def scope(plan: Plan) -> str:
    lift = plan.lift if isinstance(plan.lift, str) else figure(plan.lift)
    looks = "one look" if plan.looks == 1 else f"{plan.looks} looks"
    window = f", in a window of {counted(plan.window_days, 'day')}" if plan.window_days else ""
    return (
        f"What it takes to launch a gain of {lift} in {wording.words(plan.reward)} {percent(plan.power)} of the time, "
        f"with false launches at {percent(plan.alpha)} over {looks}{window}."
    )


def label(option: Option) -> str:
    names = {
        "today": "Today's logging",
        "explore": "Explore {}",
        "canary": "Canary of {}",
        "ab_test": "A/B test, 50/50",
    }
    return names[option.kind].format(percent(option.share))


def days(option: Option) -> str:
    return f"over {_YEAR}" if (option.days or 0) > _YEAR else figure(option.days)


def rounded(rows: int | None) -> str:
    return "never" if rows is None else figure(float(f"{rows:.3g}"))


def next_step(plan: Plan, candidate: CandidatePlan) -> str:
    option = candidate.cheapest
    if not candidate.options or candidate.obstacle in (None, "doubt", "range"):
        return ""
    if option is None:
        return "No option shows so small a lift within months. Look for a larger one, or accept a tie with a margin."
    span = counted(option.days, "day") if option.days else f"{rounded(option.rows)} rows"
    longer = f" Set window.days to {option.days}." if option.fits_window is False and option.kind != "today" else ""
    if option.kind == "today":
        return f"Keep logging as today, until there are about {span}."
    if option.kind == "explore":
        return f"Explore on {percent(option.share)} of traffic for about {span}, and declare {option.config}.{longer}"
    since = ", with canary_since" if option.days else ""
    return f"Send it {percent(option.share)} of traffic for about {span}, and declare {option.config}{since}.{longer}"


def options_table(candidate: CandidatePlan) -> Table:
    def row(option: Option) -> list[str | Cell]:
        possible = option.rows is not None and (option.days or 0) <= _YEAR
        costs = [
            figure(option.cost, digits=2),
            percent(option.cost_share, digits=2),
            figure(option.worst_cost, digits=2),
        ]
        note = Cell("proposed", tone="good") if option == candidate.cheapest else Cell("")
        if possible and option.fits_window is False:
            note = Cell(f"{note.text}, in a longer window" if note.text else "longer window", tone=note.tone or "hold")
        return [label(option), rounded(option.rows), days(option), *(costs if possible else [ABSENT] * 3), note]

    headings = ["Option", "Rows", "Days", "Expected cost", "Share of reward", "Cost at worst", "Note"]
    return tables.table("options", headings, map(row, candidate.options))


def lines(plan: Plan, candidate: CandidatePlan) -> list[str]:
    step = next_step(plan, candidate)
    return [candidate.explanation, *([f"Next: {step}"] if step else [])]


def overview(plan: Plan) -> Iterator[str]:
    yield one_line(f"{plan.name}: {scope(plan)}")
    for name, candidate in plan.candidates.items():
        yield one_line(f"  {name}: {' '.join(lines(plan, candidate))}")


def show(plan: Plan) -> None:
    out = terminal.console()
    out.print(one_line(f"{plan.name}: {scope(plan)}"))
    for name, candidate in plan.candidates.items():
        out.print(terminal.paragraph(candidate.verdict, name, lines(plan, candidate)))
        if (options := options_table(candidate)).rows:
            table = terminal.table(*options.headings)
            for row in options.rows:
                table.add_row(*(cell.text for cell in row))
            out.print()
            out.print(table, soft_wrap=False)
    out.print(f"\n{one_line(COSTS.format(reward=wording.words(plan.reward)))}")


def render(plan: Plan) -> str:
    from ope.tasks.report.plan_chart import chart

    def drawn(candidate: CandidatePlan) -> object:
        return chart(candidate, [label(option) for option in candidate.options], plan)

    costs = COSTS.format(reward=wording.words(plan.reward))
    page = templates().get_template("plan.html.jinja")
    return page.render(plan=plan, scope=scope(plan), costs=costs, lines=lines, options=options_table, drawn=drawn)
