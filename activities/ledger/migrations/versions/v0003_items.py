"""Where each `ask` stands."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "items",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("facts", sa.String, nullable=False),
        sa.Column("opened", sa.Integer),
        sa.Column("lease", sa.Float, nullable=False),
        sa.Column("agent", sa.String),
        sa.Column("until", sa.Float, nullable=False),
    )
    op.create_index("items_in_turn", "items", ["run", "state", "place"])
    op.create_index("items_by_agent", "items", ["run", "state", "agent", "place"])
