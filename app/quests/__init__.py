"""Quests: making one from a list and a gate, and the calls that agents work through it with."""
