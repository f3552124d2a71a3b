flavour: plain
only_default: default
