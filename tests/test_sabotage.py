"""With any one guard taken out of the source, the simulation must find a broken promise.

Each case edits a copy of the crates, so the shipped binary has no switch for it.
"""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.environment import REPOSITORY

SEEDS = 8000
BINARY = "sabotaged-sim"


@dataclass(frozen=True)
class Edit:
    file: str
    guard: str
    without: str
    # Where the search begins, for a race that is rare. If the runs change, it only takes longer.
    first_seed: int = 0


MARK = "while let Some((at, references)) = opened.try_next().await? {"

SABOTAGE = {
    "re-reading the heads": Edit(
        "release/review.rs", "view.versions().await?;", "Vec::<Version>::new();"
    ),
    "marking sibling branches": Edit(
        "plan/mark.rs",
        MARK,
        MARK + "if !trunks.contains(&versions[at].version.id.branch) { continue; }",
    ),
    "marking age-guarded roots": Edit(
        "plan/mark.rs",
        MARK,
        MARK + "if let Verdict::Waits(wait) = versions[at].verdict"
        " && wait.reason == crate::Reason::MinAge { continue; }",
    ),
    "hiding before deleting": Edit(
        "release/mod.rs",
        "if !work.confirmed {",
        "if !work.confirmed {"
        " self.send_wave(&mut work.slice.objects, usize::MAX, &mut work.deleted).await?;",
    ),
    "resuming a journal inside a window": Edit(
        "pass.rs",
        "journal.remove(&self.shelf).await?;",
        """let objects: Vec<_> = journal.objects().filter(|o| plan.inventory.position(&o.key)
            .is_some_and(|at| plan.verdicts.of(at) == crate::plan::Verdict::Goes
                && plan.holder(at).is_none()))
            .cloned().collect();
        self.backend().delete(gleaner_store::Deletion { objects: &objects, durable: false,
            in_order: false, guard: gleaner_store::Guard::Off,
            deadline: self.now() + PATIENCE }).await;
        journal.remove(&self.shelf).await?;""",
    ),
    "checking pins against the slice": Edit(
        "gate/state.rs", "releasing.iter().any(|version| terms.pins(version))", "false"
    ),
    "writer grace for objects": Edit("plan/objects.rs", "self.writer_grace(object),", "None,"),
    "writer grace for versions": Edit(
        "plan/retention.rs",
        "written.chain([handover]).chain(self.forks_in_progress(version, handover)).max()",
        "written.max()",
        first_seed=3000,
    ),
    "the lapse check on deletes": Edit(
        "gate/pass_lock.rs",
        "(now + TIME_TO_ARRIVE).min(lapses_at - TIME_TO_SETTLE)",
        "now + Duration::from_secs(35)",
    ),
    "waiting out an unanswered delete": Edit("sweep.rs", "self.lock.unanswered(permit);", ""),
}


def replace_once(file, old, new):
    text = file.read_text()
    assert text.count(old) == 1, f"{file.name} has changed: bring this sabotage up to date"
    file.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def target():
    metadata = subprocess.run(
        ["cargo", "metadata", "--no-deps", "--format-version=1"],
        cwd=REPOSITORY,
        check=True,
        capture_output=True,
    )
    return Path(json.loads(metadata.stdout)["target_directory"])


@pytest.fixture(scope="module")
def workspace(target):
    """A copy that shares the dependencies' builds, and under another version none of its own."""
    copy = target / "sabotage"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(REPOSITORY / "crates", copy / "crates", copy_function=shutil.copy)
    for name in ("Cargo.toml", "Cargo.lock"):
        shutil.copy(REPOSITORY / name, copy)
    manifest = copy / "Cargo.toml"
    version = next(line for line in manifest.read_text().splitlines() if line.startswith("version"))
    replace_once(manifest, f"\n{version}\n", f'\n{version.rpartition(".")[0]}.999"\n')
    replace_once(copy / "crates/gleaner-sim/Cargo.toml", 'default-run = "gleaner-sim"\n', "")
    with (copy / "crates/gleaner-sim/Cargo.toml").open("a") as simulation:
        simulation.write(f'\n[[bin]]\nname = "{BINARY}"\npath = "src/main.rs"\n')
    return copy


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("guard", SABOTAGE)
def test_the_simulation_fails_without(guard, workspace, target):
    edit = SABOTAGE[guard]
    file = workspace / "crates/gleaner-core/src" / edit.file
    intact = file.read_text()
    replace_once(file, edit.guard, edit.without)
    try:
        build = ["cargo", "build", "--offline", "--workspace", "--bin", BINARY]
        build += ["--features", "gleaner/omnigraph"]
        subprocess.run([*build, "--target-dir", target], cwd=workspace, check=True)
    finally:
        file.write_text(intact)

    run = subprocess.run(
        [target / "debug" / BINARY, str(edit.first_seed), str(SEEDS)],
        capture_output=True,
        text=True,
    )

    print(run.stdout)
    assert "broke a promise" in run.stdout
    assert "no progress" not in run.stdout, "the sabotage should lose data, not merely keep it"
