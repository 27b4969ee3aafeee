import re

from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.console.presenters import checklist


def progress(member, path="/console/"):
    found = re.search(r"(\d+) of 11 done", member.pages.get(path).text)
    return found and int(found[1])


def test_it_links_only_to_what_the_reader_may_do_and_names_who_may_do_the_rest(empty):
    assert progress(empty.owner) == 0
    assert "/console/first-steps/" in empty.owner.pages.get("/admin/").text

    for role, count in {"admin": 11, "dev": 3, "auditor": 1, "viewer": 0}.items():
        pages = empty.member(role).pages
        listed = pages.get("/console/first-steps/").text.partition("<ol>")[2].partition("</ol>")[0]
        links = re.findall(r'href="([^"]+)"', listed)

        assert [pages.get(link).status_code for link in links] == [200] * count
        assert listed.count("This takes") == 11 - count - (role != "admin")


def test_it_follows_the_data_and_each_member_hides_it_for_themselves(workspace, api):
    assert progress(api) == 4
    api.apply(egress={"allow_private": []})
    assert progress(api) == 3
    colleague = workspace.member("dev")

    api.pages.post("/console/first-steps/")

    assert (progress(api), progress(api, "/console/first-steps/"), progress(colleague)) == (None, 4, 4)
    api.pages.post("/console/first-steps/", show="")
    assert progress(api) == 4


def test_it_reads_no_table_of_the_ledger_through(workspace, api):
    api.run()
    with workspace.scope():
        actor = api.actor
        with CaptureQueriesContext(connection) as queries:
            checklist.unless_closed(actor)
        statements = [query["sql"] for query in queries]
        checklist.close(actor)
        with CaptureQueriesContext(connection) as once_closed:
            assert checklist.unless_closed(actor) is None

    assert (len(statements) <= 19, len(once_closed)) == (True, 1)
    assert all("LIMIT" in sql for sql in statements if "egress_" not in sql)
    if connection.vendor == "sqlite":
        [about_exports] = [sql for sql in statements if "audit_auditevent" in sql]
        with connection.cursor() as cursor:
            cursor.execute(f"EXPLAIN QUERY PLAN {about_exports}")
            assert "audit_of_evidence" in str(cursor.fetchall())
