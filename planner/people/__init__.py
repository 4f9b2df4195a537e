"""Where a run turns to a person: approvals, escalations, notices, and undoing on request."""
