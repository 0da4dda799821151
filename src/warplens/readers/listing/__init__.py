"""Machine code as text, whichever tool printed it."""
