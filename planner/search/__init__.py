"""Drawing candidates, and choosing among them."""
