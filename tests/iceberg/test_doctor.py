"""`gleaner doctor` asks each catalog whether it would allow a commit, and commits nothing."""

import json

import pytest

from tests.harness.backends import unique_name
from tests.harness.doctor import doctor, failures
from tests.harness.gleaner import Exit
from tests.harness.http import Reply
from tests.harness.proxy import start_proxy
from tests.iceberg.lakes import KINDS
from tests.iceberg.services import PASSWORD, postgres_uri, run_sql


def commit_check(gleaner, store):
    """A table bucket fails other checks, so the exit code is not looked at."""
    process = gleaner.start_on(store, "doctor", "--json")
    process.wait()
    (commit,) = (c for c in json.loads(process.stdout)["checks"] if c["check"] == "commit")
    return commit


@pytest.mark.parametrize("kind", KINDS)
def test_the_trial_changes_nothing(gleaner, lake, kind):
    location, before = lake.churned().metadata_location, lake.store.objects.sizes()

    commit = commit_check(gleaner, lake.store)

    assert commit["result"] == ("skipped" if kind == "hadoop" else "ok"), commit
    assert lake.load().metadata_location == location
    assert lake.store.objects.sizes() == before


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_user_who_may_only_read_fails(gleaner, lake, services):
    lake.churned()
    user, database = unique_name(), lake.store.variables["GLEANER_CATALOG"].rpartition("/")[2]
    role = f"""CREATE ROLE "{user}" LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"""
    run_sql(services.postgres, role)
    uri = postgres_uri(services.postgres, database).replace("//postgres:", f"//{user}:")

    checks = doctor(gleaner, lake.store.with_variables(GLEANER_CATALOG=uri), expect=Exit.FAILED)

    assert list(failures(checks)) == ["commit"]
    assert "permission denied for table iceberg_tables" in failures(checks)["commit"]


@pytest.mark.parametrize("kind", ["glue"])
def test_glue_names_its_action(gleaner, lake, services):
    lake.churned()
    denial = Reply(400, b'{"__type": "AccessDeniedException"}')
    with start_proxy(services.glue) as proxy:
        proxy.intercept(lambda request: request.operation == "UpdateTable", lambda _: denial)

        assert "glue:UpdateTable" in commit_check(gleaner, lake.through(proxy).store)["detail"]


@pytest.mark.parametrize("kind", ["rest"])
@pytest.mark.parametrize(("status", "words"), [(403, "permissions"), (200, "was false")])
def test_only_a_conflict_is_a_rest_catalogs_yes(gleaner, lake, status, words):
    lake.churned()
    with start_proxy(lake.catalog_port) as proxy:
        proxy.intercept(lambda request: request.method == "POST", lambda _: Reply(status, b"{}"))

        commit = commit_check(gleaner, lake.through(proxy).store)

    assert commit["result"] == "failed"
    assert words in commit["detail"]
