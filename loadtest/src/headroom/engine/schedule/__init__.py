"""When users get their turns, as arithmetic. Nothing here waits or sends."""
