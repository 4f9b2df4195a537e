"""The effects of a search: briefing the generator, taking a candidate up the cascade, and delivering the winner."""
