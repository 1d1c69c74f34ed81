"""A plan in words, in the terminal and as a page."""

from collections.abc import Iterator

from ope.formatting import ABSENT, about, counted, figure, one_line, percent
from ope.planning.plan import YEAR, CandidatePlan, Option, Plan
from ope.tasks.report import tables, templates, terminal, wording
from ope.tasks.report.tables import Cell


def scope(plan: Plan) -> str:
    lift = plan.lift if isinstance(plan.lift, str) else figure(plan.lift)
    looks = "one look" if plan.looks == 1 else f"{plan.looks} looks"
    window = f", in a window of {counted(plan.window_days, 'day')}" if plan.window_days else ""
    return (
        f"What it takes to launch a gain of {lift} in {wording.words(plan.reward)} {percent(plan.power)} of the time, "
        f"with false launches at {percent(plan.alpha)} over {looks}{window}."
    )


def costs(plan: Plan) -> str:
    return (
        f"A cost is the total of {wording.words(plan.reward)} that is given up, and a negative one is a gain. Rows and "
        "days count from the change, but today's include the present ones. Exploration changes the policy to beat; a "
        "canary does not."
    )


def lines(candidate: CandidatePlan) -> Iterator[str]:
    if candidate.verdict in ("launch", "reject") and candidate.obstacle:
        yield "It has its verdict already, so nothing need change. The options are for a lift of just that size."
        return
    yield candidate.explanation
    if candidate.options and candidate.obstacle not in (None, "doubt", "range"):
        yield f"Next: {_next_step(candidate.cheapest)}"


def options(candidate: CandidatePlan) -> tables.Rows:
    for option in candidate.options:
        note = Cell("proposed", tone="good") if option == candidate.proposed else Cell("")
        if option.within_a_year and option.fits_window is False:
            note = Cell(f"{note.text}, in a longer window" if note.text else "longer window", tone=note.tone or "hold")
        yield {
            "Option": option.label,
            "Rows": "never" if option.rows is None else about(option.rows),
            "Days": f"over {YEAR}" if (option.days or 0) > YEAR else figure(option.days),
            "Expected cost": figure(option.cost, digits=2) if option.within_a_year else ABSENT,
            "Share of reward": percent(option.cost_share, digits=2) if option.within_a_year else ABSENT,
            "Cost at worst": figure(option.worst_cost, digits=2) if option.within_a_year else ABSENT,
            "Note": note,
        }


def overview(plan: Plan) -> Iterator[str]:
    yield one_line(f"{plan.name}: {scope(plan)}")
    for name, candidate in plan.candidates.items():
        yield one_line(f"  {name}: {' '.join(lines(candidate))}")


def show(plan: Plan) -> None:
    out = terminal.console()
    out.print(one_line(f"{plan.name}: {scope(plan)}"))
    for name, candidate in plan.candidates.items():
        out.print(terminal.paragraph(candidate.verdict, name, lines(candidate)))
        if rows := tables.filled(options(candidate)):
            table = terminal.table(*rows[0])
            for row in rows:
                table.add_row(*(cell.text for cell in row.values()))
            out.print("", table, soft_wrap=False)
    out.print(f"\n{one_line(costs(plan))}")


def render(plan: Plan) -> str:
    from ope.tasks.report import forest  # Only the page needs Matplotlib.

    page = templates().get_template("plan.html.jinja")
    return page.render(plan=plan, scope=scope, costs=costs, lines=lines, options=options, options_chart=forest.options)


def _next_step(option: Option | None) -> str:
    if option is None:
        return "No option shows so small a lift within months. Look for a larger one, or accept a tie with a margin."
    span = counted(option.days, "day") if option.days else f"{about(option.rows or 0)} rows"
    longer = f" Set window.days to {option.days}." if option.fits_window is False else ""
    if option.kind == "today":
        return f"Keep logging as today, for about {span} in all.{longer}"
    if option.kind == "explore":
        return f"Explore on {percent(option.share)} of traffic for about {span}, and declare {option.config}.{longer}"
    since = ", with canary_since" if option.days else ""
    return f"Send it {percent(option.share)} of traffic for about {span}, and declare {option.config}{since}.{longer}"
