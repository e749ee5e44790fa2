"""The plain, frozen values that every other layer speaks in."""
