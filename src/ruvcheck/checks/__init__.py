"""From a study to values: what is wrong, where, and on what evidence. No words are made here."""
