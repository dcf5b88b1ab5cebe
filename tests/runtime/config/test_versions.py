"""An optional feature is on only for the versions of a package that it knows."""

from importlib import metadata

import pytest

from headroom_runtime.config.versions import KNOWN, is_known

is_known_afresh = is_known.__wrapped__


@pytest.mark.parametrize("distribution", KNOWN)
def test_the_installed_version_is_known(distribution, caplog):
    """When this fails, check the feature against the new release, and then widen KNOWN."""
    assert is_known_afresh(distribution, "a feature"), caplog.text
    assert not caplog.records


@pytest.mark.parametrize("version", ["2.0.44", "2.2.0b1", "2.2.0", "3.0", "not a version"])
def test_another_version_switches_the_feature_off_with_one_line(version, monkeypatch, caplog):
    monkeypatch.setitem(KNOWN, "example", ">=2.1,<2.2")
    monkeypatch.setattr(metadata, "version", lambda _name: version)
    feature = f"the shortcut for {version}"
    assert [is_known("example", feature) for _ in range(2)] == [False, False]
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("worker", "WARNING")
    assert record.message == (
        f"{feature} is off, as it needs example>=2.1,<2.2 and this one is {version}"
    )


def test_a_package_without_metadata_is_not_known(monkeypatch, caplog):
    monkeypatch.setitem(KNOWN, "not-installed", ">=1")
    assert not is_known_afresh("not-installed", "a label")
    assert "a label is off" in caplog.text
