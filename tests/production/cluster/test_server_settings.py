"""PostgreSQL as an administrator may have set it up."""

import psycopg
import pytest
from sqlalchemy import text

from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput


def database(services, monkeypatch, name, *statements):
    with psycopg.connect(services.database.url(), autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)
    monkeypatch.setenv("REPLAN_DATABASE_URL", services.database.url(name))


def test_commits_are_durable_whatever_the_default(services, monkeypatch):
    database(services, monkeypatch, "lax", "CREATE DATABASE lax", "ALTER DATABASE lax SET synchronous_commit = off")
    with Ledger() as ledger, ledger.transaction():
        assert ledger.execute(text("SHOW synchronous_commit")) == [("on",)]


def test_an_encoding_that_cannot_hold_all_text_is_refused(services, monkeypatch):
    database(services, monkeypatch, "latin", "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(BadInput, match="encoding LATIN1"):
        Ledger()
