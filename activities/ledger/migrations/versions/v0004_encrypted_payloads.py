"""No table changes. Payloads are encrypted and contexts have more fields, so an older replan must refuse the ledger."""

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    pass
