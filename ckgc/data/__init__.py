"""From files to sessions of facts over a vocabulary that only grows."""
