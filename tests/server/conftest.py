from tests.station.conftest import files, station  # noqa: F401 (pytest finds fixtures by their names)
