"""Read machine code that is given as text, whichever tool printed it."""
