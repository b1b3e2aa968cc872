"""What leaves the machine: model cards, the public export and the release scan."""
