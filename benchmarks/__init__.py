"""Greenfly through HTTP, and its peers in process, judged alike. docs/performance.md has the method."""
