"""What would start a waiting pod: steps are proposed, and kept only if a rehearsal starts it."""
