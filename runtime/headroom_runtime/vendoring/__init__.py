"""`make unvendor`, and what a service needs after it. See docs/packages.md."""
