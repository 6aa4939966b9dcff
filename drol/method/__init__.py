"""The method: four stages, their records and their settings. Start at `stages`."""
