"""All that a triage takes over from earlier runs and from the known file, and leaves for later ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from reducer.bundle.filing import LINKS
from reducer.options import Options
from reducer.workflows.triage import earlier, links
from reducer.workflows.triage.bundles import Bundles
from reducer.workflows.triage.known import Known
from reducer.workflows.triage.request import Request
from reducer.workflows.triage.review import Past, Review
from reducer.workflows.triage.state import Journal


class Memory:
    def __init__(self, request: Request, labels: Sequence[str], note: Callable[[str], None]) -> None:
        """A mistake in any of the user's files shows here, before the work."""
        self.labels = labels
        self._request = request
        self._known = Known(request.known, request.update_known) if request.known else None
        compared = earlier.read_reports(request.compare) if request.compare else {}
        self.journal = Journal(request.folder)
        self.own_links(())
        own = earlier.by_column(earlier.set_aside(request.folder), labels)
        reports = earlier.by_column(compared, labels, across=True) if request.compare else own
        for label in labels if request.compare else ():
            if label not in reports:
                note(f"{request.compare} has no column {label}, so that one is compared with nothing")
        self.bundles = Bundles(request.folder, self.journal, request.compared_folder)
        self.history = earlier.History(self.journal, [own, reports])
        reported = earlier.entries_in(reports, self.bundles.results)
        if folder := request.compared_folder:
            # A report that was copied away from its folder still has the links of its day.
            found = {name: entry.issues for name, entry in reported.items()}
            found = links.links_of(folder) if (folder / LINKS).exists() else found
            self.own_links((), [(name, link) for name, its in found.items() for link in its])
        sources = [request.known.name] if request.known else []
        if reports or request.compare:
            sources.append("the earlier run" if request.compare else "the last run")
        self.past = Past(
            " and ".join(sources),
            reports,
            reported,
            self._known.entries if self._known else None,
            self.history.entries(self.bundles.results),
        )

    def own_links(
        self, bugs: Iterable[str], inherited: Iterable[tuple[str, str]] = ()
    ) -> dict[str, list[str]]:
        return links.issue_links(self._request.folder, bugs, inherited)

    def link(self, review: Review) -> dict[str, list[str]]:
        """Return the links by bug. A bug that was reduced differently gets those of its former ids.

        The known file's links are not copied to issues.toml, so that taking one out of that file lasts.
        """
        found = self.own_links(name for name, seen in review.today.items() if seen.bug)
        former = review.former_ids()
        found = self.own_links(
            (), [(name, link) for name in former for old in former[name] for link in found.get(old, ())]
        )
        for name in review.today:
            found[name] = list(dict.fromkeys([*review.known_links(name), *found.get(name, ())]))
        return found

    def finish(self, review: Review, links: Mapping[str, list[str]], options: Options) -> None:
        for name in review.unseen_ids():  # the next run will want to try their reproducers again
            if name in self.bundles.results and self.bundles.suits(name, options):
                self.bundles.take_up(name)
        if self._known and self._request.update_known:
            self._known.write(*review.updated(links))
        earlier.finish(self._request.folder)
