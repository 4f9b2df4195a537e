"""Workers, whose each receipt is, the ends of their logs, and a name for the ledger."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("receipts", sa.Column("owner", sa.String))
    op.add_column("receipts", sa.Column("epoch", sa.Integer, nullable=False, server_default="0"))
    op.add_column("receipts", sa.Column("starter", sa.String))
    op.create_table(
        "workers",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("pool", sa.String, nullable=False),
        sa.Column("queues", sa.String, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("expires", sa.Float, nullable=False),
    )
    op.create_table(
        "logs",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    identity = op.create_table("identity", sa.Column("id", sa.String, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(8)}])
