"""`make mutants`: a seeded sample of mutants, each against the scenarios that reach it."""

import sys
import tomllib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import click

from ackmark_simulator.scenarios import SCENARIOS, erasure, set_aside
from ackmark_tools.mutation import components
from ackmark_tools.mutation import reach as reaching
from ackmark_tools.mutation.hunt import CHECK, Record, hunt
from ackmark_tools.mutation.mutants import Mutant, delivery_path, sample
from ackmark_tools.mutation.reach import Reach

LEAST_KILLED = 0.9
PARTS = ("runtime", "components")
AS_A_COMMAND = [erasure.SCENARIO.id, set_aside.SCENARIO.id]
"""What only commands run of `storage/` is in no function. These call it from the gate's process."""
SURVIVORS = Path(__file__).with_name("survivors.toml")


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--out", type=click.Path(path_type=Path), default="build/mutants")
@click.option("--coverage", type=click.Path(path_type=Path), default="build/coverage")
@click.option("--seed", default=4)
@click.option("--count", default=70, help="The size of each part's sample.")
@click.option("--jobs", default=2, help="How many to run at once.")
@click.option("--part", type=click.Choice(PARTS), help="Only this part. The default is both.")
@click.option("--only-check", is_flag=True, help="Let the components' mutants meet no scenario.")
@click.option("--again", is_flag=True, help="Forget the scenarios that survivors have passed.")
@click.option("--list", "listing", is_flag=True, help="Show the results so far, and run nothing.")
def main(
    ids: tuple[str, ...],
    out: Path,
    coverage: Path,
    seed: int,
    count: int,
    jobs: int,
    part: str | None,
    only_check: bool,
    again: bool,
    listing: bool,
) -> None:
    """It goes on from the results in --out. IDS limits what is run, not what is counted."""
    scenarios: dict[Mutant, list[str]] = {}
    samples, of_commands = {}, set[Mutant]()
    if part != "runtime":
        samples["components"] = sample(components.sources(), seed, count)
        every = [CHECK] if only_check else [CHECK, *(scenario.id for scenario in SCENARIOS)]
        scenarios |= dict.fromkeys(samples["components"][0], every)
    if part != "components":
        if not listing and _is_stale(coverage):
            reaching.measure(coverage, seed)
        reach = Reach.load(coverage)
        samples["runtime"] = sample(reach.sources, seed, count)
        scenarios |= {m: reach.scenarios(m.file, m.lines) for m in samples["runtime"][0]}
        of_commands = {m for m in scenarios if m.file.startswith("storage/") and not scenarios[m]}
        scenarios |= dict.fromkeys(of_commands, AS_A_COMMAND)
    equivalent = tomllib.loads(SURVIVORS.read_text())["equivalent"]
    chosen = [m for m in scenarios if (m.id in ids if ids else m.id not in equivalent)]
    with ProcessPoolExecutor(jobs, max_tasks_per_child=1) as pool:
        hunts = {}
        for mutant in () if listing else chosen:
            record = Record.load(out, mutant)
            if again and not record.killed_by:
                (record := Record()).save(out, mutant)
            if record.left(scenarios[mutant]):
                here = mutant in of_commands
                hunts[pool.submit(hunt, mutant, scenarios[mutant], out, seed, here)] = mutant
        for done in as_completed(hunts):
            click.echo(f"{hunts[done]}\n    {done.result().killed_by or 'not killed'}")

    tallies = {name: _tally(samples[name][0], scenarios, equivalent, out) for name in samples}
    enough = True
    for name, tally in tallies.items():
        changing = tally.total() - tally["equivalent"]
        enough &= tally["killed"] >= LEAST_KILLED * changing
        click.echo(
            f"{name}: {tally.total()} mutants of {samples[name][1]}; {tally['equivalent']}"
            f" equivalent. Of the other {changing}, {tally['killed']} killed"
            f" ({tally['killed'] / changing:.0%}), {tally['survived']} survived and"
            f" {tally['undecided']} undecided."
        )
    sys.exit(not enough)


def _tally(
    mutants: list[Mutant], scenarios: dict[Mutant, list[str]], equivalent: dict[str, str], out: Path
) -> Counter[str]:
    tally: Counter[str] = Counter()
    for mutant in mutants:
        record = Record.load(out, mutant)
        if record.killed_by:
            state, detail = "killed", record.killed_by
        elif mutant.id in equivalent:
            state, detail = "equivalent", equivalent[mutant.id]
        elif left := record.left(scenarios[mutant]):
            state, detail = "undecided", f"it has yet to pass or fail {', '.join(left)}"
        else:
            state, detail = "survived", f"it passed {len(record.passed)} scenarios"
        tally[state] += 1
        click.echo(f"{state:<10} {mutant}\n{'':<10} {detail}")
    return tally


def _is_stale(coverage: Path) -> bool:
    with suppress(FileNotFoundError):
        return Reach.load(coverage).sources != delivery_path()
    return True


if __name__ == "__main__":
    main()
