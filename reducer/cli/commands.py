"""Each command: parse, call one job, print its result, and return the exit status."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from reducer.cli import options as o
from reducer.options import DECLARED

DEFAULT = "reduce"
cli = click.Group()
_PATH = click.Path(path_type=Path, readable=False)
_TRUST = click.option(
    "--trust", is_flag=True, help="Run the commands and flags that a stranger's file asks for."
)


def _list_passes(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        from reducer.passes import descriptions

        for name, description in descriptions().items():
            click.echo(f"{name:<24}{description}")
        context.exit()


@cli.command(DEFAULT, options_metavar="[OPTIONS]")
@click.argument("model", type=_PATH, metavar="MODEL [-- COMPILER FLAGS]")
@o.declared("run", "toolchain", "search", "blockers", "bundle")
@o.JSON
@click.option(
    "--list-passes",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_passes,
    help="List the passes of the search.",
)
@click.version_option(package_name="onnx-reduce", prog_name="onnx-reduce")
def reduce(model: Path, as_json: bool, **values: Any) -> int:
    """Reduce a failing ONNX or MLIR model to a verified reproducer and a ready issue.

    \b
      reduce model.onnx --stage compilation --backend rocm

    \b
    Other commands, each with its own --help:
      reduce fix MODEL              write the nearest model that means the same and passes
      reduce check MODEL            run the stages once: which one fails, and how
      reduce flags MODEL            bisect flags and environment variables
      reduce versions MODEL|BUNDLE  bisect releases
      reduce verify BUNDLE          does it still fail?
      reduce triage PATH...         many models: a status table, one reproducer for each bug
      reduce issue BUNDLE           the issue's text, and links to file it
      reduce cache                  list or clear the cached releases
    """
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.reduce import reduce as run_reduce

    result = display.run(lambda watcher: run_reduce(model, options, watcher), as_json, summary.reduction)
    return summary.search_status(result)


@cli.command()
@click.argument("model", type=_PATH, metavar="MODEL [-- COMPILER FLAGS]")
@click.option("-o", "--output", metavar="DIR", help="The folder for the result. Default: <name>-fixed.")
@click.option(
    "--recipe", type=_PATH, metavar="FILE", help="An earlier fix.json, whose steps are applied first."
)
@o.declared(
    "run",
    "toolchain",
    "search",
    "blockers",
    "fix",
    without=["passes", "skip_passes", "keep_going", "no_pass_test"],
)
@_TRUST
@o.JSON
def fix(model: Path, recipe: Path | None, trust: bool, as_json: bool, **values: Any) -> int:
    """Write the nearest model that means the same and passes, with its flags. Exits 0 if there is one."""
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.fix.run import fix as run_fix

    result = display.run(
        lambda watcher: run_fix(model, options, watcher, recipe, trust), as_json, summary.fix
    )
    return 130 if result.interrupted else summary.exit_status(result.status, "fixed", "passes")


@cli.command()
@click.argument("model", type=_PATH, metavar="MODEL [-- COMPILER FLAGS]")
@o.declared("run", "toolchain")
@o.JSON
def check(model: Path, as_json: bool, **values: Any) -> int:
    """Run the stages once: which one fails, and how. Exits 0 on a pass, 1 on a failure, 3 if inconclusive."""
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.check import check as run_check

    result = display.run(lambda watcher: run_check(model, options, watcher), as_json, summary.check)
    return summary.exit_status(result.status, "passes")


@cli.command()
@click.argument("model", type=_PATH, metavar="MODEL [-- COMPILER FLAGS]")
@o.declared("run", "toolchain", "search")
@o.JSON
def flags(model: Path, as_json: bool, **values: Any) -> int:
    """Find the flags and variables that a failure needs, and what makes the model pass."""
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.flags import flags as run_flags

    result = display.run(lambda watcher: run_flags(model, options, watcher), as_json, summary.flags)
    return summary.search_status(result)


@cli.command()
@click.argument("path", type=_PATH, metavar="MODEL|BUNDLE [-- COMPILER FLAGS]")
@click.option("--oldest", metavar="RELEASE", help="Look no further back than this.")
@click.option("--newest", metavar="RELEASE", help="Look no further ahead than this.")
@o.declared("run", "toolchain")
@_TRUST
@o.JSON
def versions(
    path: Path, oldest: str | None, newest: str | None, trust: bool, as_json: bool, **values: Any
) -> int:
    """Find the first bad release, and the one that fixes it, starting from one that fails."""
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.versions import bisect

    found = display.run(
        lambda watcher: bisect(path, options, oldest, newest, watcher, trust), as_json, summary.versions
    )
    return summary.exit_status(found.status, "bisected")


@cli.command()
@click.argument("bundle", type=_PATH)
@o.declared("toolchain")
@_TRUST
@o.JSON
def verify(
    bundle: Path, toolchain: str | None, find_links: tuple[str, ...], trust: bool, as_json: bool
) -> int:
    """Run a bundle's reproducer again. Exits 1 on the same failure, 0 on a pass, 125 on anything else."""
    from reducer.cli import display
    from reducer.workflows.verify import verify as run_verify

    result = display.run(
        lambda watcher: run_verify(bundle, toolchain, find_links, watcher, trust),
        as_json,
        lambda result: result.message,
    )
    return {"passes": 0, "fails": 1}.get(result.status, 125)


@cli.command()
@click.argument("paths", type=_PATH, nargs=-1, required=True, metavar="PATH... [-- COMPILER FLAGS]")
@click.option(
    "-o", "--output", metavar="DIR", default="triage", help="For the reports and bundles. Default: triage."
)
@click.option("-t", "--filter", "only", metavar="REGEX", help="Only the models whose names match.")
@click.option("--config", type=_PATH, metavar="FILE", help="A TOML file of options for each model.")
@click.option("--compare", type=_PATH, metavar="OLD", help="An earlier report.json; exits 1 on a regression.")
@click.option("--known", type=_PATH, metavar="FILE", help="The known failures; exits 1 on any other.")
@click.option("--update-known", is_flag=True, help="Write this run's failures to the --known file.")
@click.option("--junit", type=_PATH, metavar="FILE", help="Write a JUnit test case for each row.")
@click.option("--fix", is_flag=True, help="Add a column with what `reduce fix` makes of each failing row.")
@click.option("--benchmark", is_flag=True, help="Time the models that pass.")
@click.option("--cluster", metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
@click.option("--backend", "backends", metavar="NAME", multiple=True, help="Repeat it for a matrix.")
@click.option(
    "--flag-set",
    "flag_sets",
    metavar="NAME=FLAGS",
    multiple=True,
    help="A column with further flags, such as O3=--iree-opt-level=O3. Repeat it; `default=` has none.",
)
@o.declared("run", "toolchain", "search", "blockers", without=["backend"])
@o.JSON
def triage(as_json: bool, **values: Any) -> int:
    """Run many models: a status table, and one reproducer for each bug.

    Each PATH is a model, a folder of models, a text file that lists some, or a run folder of AMD's e2e suite
    (alt_e2eamdshark, formerly alt_e2eshark).
    """
    own = {name: values.pop(name) for name in list(values) if name not in DECLARED}
    options = o.to_options(values)
    from reducer.cli import display, summary
    from reducer.workflows.triage.run import Request, triage

    outcome = display.run(
        lambda watcher: triage(Request(options=options, **own), watcher), as_json, summary.triage
    )
    return 1 if outcome.failed else 3 if outcome.inconclusive else 0


@cli.command()
@click.argument("bundle", type=_PATH)
@o.JSON
def issue(bundle: Path, as_json: bool) -> int:
    """Print a bundle's issue, with links and a command to file it. Nothing is sent."""
    from reducer.bundle.filing import filing
    from reducer.cli import display, summary

    display.show(filing(bundle), as_json, summary.filing)
    return 0


@cli.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
def cache(action: str) -> int:
    """List the installed releases and unfinished jobs in the cache, or clear it."""
    from reducer.workflows import cache

    click.echo(cache.clear() if action == "clear" else cache.listing())
    return 0
