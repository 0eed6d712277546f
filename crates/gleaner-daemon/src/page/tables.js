// The list of tables, a page at a time.

const ROWS = 25;
const FIGURES = {
  live: ["Live", "what kept versions need"],
  waiting: ["Waiting", "for an age, a pin or a guard"],
  garbage: ["Garbage", "may go, and has not yet"],
  trash: ["Trash", "removed, and can be put back"],
  reclaimed: ["Reclaimed", "since the daemon started"],
};

function state(row, { stores, now }) {
  const { selected, hold, progress, dry_run_damage } = row;
  const store = stores.find(({ store }) => store === row.store);
  const paused = row.paused ?? store?.paused;
  const report = dry_run_damage ?? row.last_report;
  // The hold or the pause says why passes are deferred, and is fresher than the last of them.
  const isExplained = report?.outcome === "deferred" && (hold || paused);
  const badges = [
    store?.error && badge("unreachable", "bad"),
    row.damaged && report?.outcome !== "damaged" && badge("damaged"),
    paused && badge("paused", "warn"),
    hold && badge("held", "warn"),
    (row.pass_running || progress) && badge("running", "live"),
    report && html("span", { class: "outcome" }, badge(report.outcome), " ", moment(report.finished_at, now)),
    selected && !report && "no pass yet",
  ];
  return [
    separated(badges.filter(Boolean), " "),
    !selected && aside("excluded, or left to another shard"),
    report?.listed_at && aside("files last listed ", moment(report.listed_at, now)),
    progress && aside(progress.phase, progress.total > 0 && ` ${count(progress.done)} of ${count(progress.total)}`),
    hold && aside("The hold", hold.reason && [" (", theirs(hold.reason), ")"], " lapses ", moment(hold.expires_at, now), "."),
    report?.reason && !isExplained && aside(dry_run_damage && "A dry run found: ", theirs(report.reason)),
  ];
}

function checked({ selected, checked_at, next_check_at, next_pass_at }, now) {
  if (!selected) return "–";
  return [
    checked_at ? moment(checked_at, now) : "not yet",
    next_check_at && aside("next check ", upcoming(next_check_at, now)),
    next_pass_at && aside("next pass ", upcoming(next_pass_at, now)),
  ];
}

function ledgers(overview, view) {
  const { now } = overview;
  const sortBy = (sort, order = "descending") => ({
    href: address({ ...view, sort, offset: null }),
    order: (view.sort ?? "attention") === sort ? order : null,
  });
  const figure = ([kind, [title]]) => ({
    title,
    style: "number",
    sort: sortBy(kind),
    // Until a pass has planned, nothing is known, which is not the same as nothing being there.
    cell: (row) => (row.counted ? size(row.bytes[kind]) : "–"),
  });
  const overTime = (row) => row.counted && sparkline([...row.history, { at: now, bytes: row.bytes }]);
  const columns = [
    { ...nameColumn(overview), sort: sortBy("name", "ascending") },
    { title: "State", style: "state", sort: sortBy("attention", "other"), cell: (row) => state(row, overview) },
    { title: "Format", cell: (row) => row.format },
    ...Object.entries(FIGURES).map(figure),
    { title: "Over time", style: "trend", cell: overTime },
    { title: "Checked", style: "checked", cell: (row) => checked(row, now) },
  ];
  return table(columns, overview.ledgers, overview.ledger_count ? `No ${noun(overview)} matches.` : "None yet.");
}

function pager({ matching, ledgers }, view) {
  const first = Number(view.offset ?? 0);
  const end = first + ledgers.length;
  const turn = (rel, offset, words) => html("a", { rel, href: address({ ...view, offset }) }, words);
  if (first === 0 && end >= matching) return [];
  return [
    end > first && aside(`${count(first + 1)}–${count(end)} of ${count(matching)}`),
    first > 0 && turn("prev", Math.max(0, Math.min(first, matching) - ROWS), "Previous"),
    end < matching && turn("next", end, "Next"),
  ];
}
