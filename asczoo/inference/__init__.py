"""From recordings of any length to labels, timelines and events."""
