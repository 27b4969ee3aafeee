from django.db import connections

from apps.core.db.sqlite.base import DatabaseWrapper


def test_a_connection_that_is_used_again_has_nothing_left_of_its_last_use(tmp_path, django_db_blocker):
    settings = {**connections["default"].settings_dict, "NAME": tmp_path / "db", "CONN_MAX_AGE": 0}
    settings["OPTIONS"] = {"init_command": "PRAGMA journal_mode=WAL"}
    writer, first, second, third = (DatabaseWrapper(settings, "other") for _ in range(4))
    with django_db_blocker.unblock():
        writer.cursor().execute("CREATE TABLE keys AS VALUES (1), (2), (3)")
        (half_read := first.cursor()).execute("SELECT * FROM keys")
        half_read.fetchone()
        used = first.connection
        first.close()
        writer.cursor().execute("DELETE FROM keys")

        assert second.cursor().execute("SELECT count(*) FROM keys").fetchone() == (0,)
        assert second.connection is used

        second.cursor().execute("BEGIN")
        second.cursor().execute("INSERT INTO keys VALUES (4)")
        second.close()
        assert third.cursor().execute("SELECT count(*) FROM keys").fetchone() == (0,)
