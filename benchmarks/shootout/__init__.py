"""The runtime shoot-out: `make shootout` measures, `make shootout-page` draws docs/shootout.md."""
