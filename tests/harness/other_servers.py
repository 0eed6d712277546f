"""The tests that versitygw or fake-gcs-server cannot serve, by the start of their names."""

_DIFFERENCES = {
    "the server has no storage classes or KMS keys": (
        "test_an_object_in_another_storage_class",
        "test_a_bin_whose_copies_would_be_under_another_key",
        "test_one_object_under_its_own_key",
        "test_a_put_back_keeps_the_key",
        "test_what_a_build_could_revive_is_copied_under_its_own_key",
    ),
    "the test sends parts without a signature, which versitygw denies": (
        "test_an_object_above_5_gib",
        "test_a_copy_in_parts",
    ),
    "the test deletes a gate, and versitygw then refuses If-None-Match over the marker": (
        "test_a_purge_spares_what_a_killed_pass_never_reached[versioned]",
    ),
    "versitygw refuses a repeated delete of a version": ("test_a_history_that_spans_pages",),
    "versitygw copies no version while versioning is suspended": (
        "test_versioning_may_be_suspended",
    ),
    "fake-gcs-server cannot backdate an object": (
        "test_the_trash_adds_a_copy_for_each_object_and_on_s3_a_head[fake_gcs]",
    ),
}


def known_difference(test: str) -> str | None:
    return next((reason for reason, names in _DIFFERENCES.items() if test.startswith(names)), None)
