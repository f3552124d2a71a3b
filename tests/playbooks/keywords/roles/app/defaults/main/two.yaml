by_defaults: default
in_inventory: default
